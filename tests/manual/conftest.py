"""A reader of the manual: a folder with the shop in it, `veilflow` on PATH, and private databases."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import pytest

SHOP = Path(__file__).with_name("shop.sql").read_text()


class Reader:
    def __init__(self, folder, binary):
        self.folder = folder
        self.binary = binary
        # Nothing else is inherited, so that no example meets the caller's databases, clouds or proxy.
        self.variables = {
            "PATH": f"{binary.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "VEILFLOW_KEY": "a key for the manual, which is no secret",
        }
        # What the manual writes for a server, and the test's own in its place.
        self.stand_ins = {}
        with contextlib.closing(sqlite3.connect(folder / "shop.db")) as shop:
            shop.executescript(SHOP)

    def localise(self, text):
        for written, stand_in in self.stand_ins.items():
            text = text.replace(written, stand_in)
        for url in re.findall(r"\b\w+://[^\s\"',}]+", text):
            is_own = urlsplit(url).hostname == "127.0.0.1" or url.startswith("s3://test/")
            assert is_own, f"the test has no stand-in for {url}"
        return text

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(self.localise(text))

    @contextlib.contextmanager
    def start(self, command, **streams):
        """The command gets a process group of its own, so that what it leaves in the background ends with it."""
        process = subprocess.Popen(
            command, cwd=self.folder, env=self.variables, stdin=subprocess.DEVNULL, start_new_session=True, **streams
        )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def call(self, command, exits=0):
        # Not a pipe, which a server in the background would hold open.
        with tempfile.TemporaryFile("w+") as output, self.start(command, stdout=output) as process:
            code = process.wait(timeout=120)
            output.seek(0)
            printed = output.read()
        assert code == exits, f"{command[-1]}\n{printed}"
        return printed

    def sh(self, script, exits=0):
        """Runs a script up to its first failure, and gives its standard output."""
        return self.call(["bash", "-euo", "pipefail", "-c", self.localise(script)], exits)

    def python(self, script):
        return self.call([sys.executable, "-B", "-c", script])

    def run(self, flow, **defaults):
        """Runs a flow and verifies its copy. A fragment goes from shop.db to out.db."""
        for key, value in {"source": "shop.db", "target": "out.db", **defaults}.items():
            if not re.search(f"^{key}:", flow, re.MULTILINE):
                flow += f"{key}: {value}\n"
        self.write("flow.yaml", flow)
        return self.sh("veilflow run flow.yaml --verify")

    def sqlite(self, name, query):
        with contextlib.closing(sqlite3.connect(self.folder / name)) as database:
            return database.execute(query).fetchall()

    def duckdb(self, query):
        with duckdb.connect() as session:
            return session.execute(f"SET file_search_path = '{self.folder}'").execute(query).fetchall()


@pytest.fixture
def reader(tmp_path):
    if "VEILFLOW_BINARY" not in os.environ:
        pytest.exit("VEILFLOW_BINARY is not set: start this suite with `tests/run --manual`", returncode=2)
    return Reader(tmp_path, Path(os.environ["VEILFLOW_BINARY"]).resolve())


def server_of(suite):
    test = os.environ["PYTEST_CURRENT_TEST"].split("::")[1].split()[0]
    return os.environ.get(f"VEILFLOW_TEST_{suite.upper()}") or pytest.skip(f"{test} needs the {suite} suite")


def client(*command, sql):
    return subprocess.run(command, input=sql, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


class Postgres:
    def __init__(self, server):
        self.server = server
        self.name = f"manual_{uuid.uuid4().hex}"
        self.url = f"{server}/{self.name}"
        self.query(f"CREATE DATABASE {self.name}", "postgres")

    def query(self, sql, database=None):
        return client("psql", "-XAqt", "-vON_ERROR_STOP=1", f"{self.server}/{database or self.name}", sql=sql)


@pytest.fixture
def production(reader):
    """The shop in PostgreSQL."""
    database = Postgres(server_of("postgres"))
    database.query(SHOP)
    reader.stand_ins["postgres://me@host/shop"] = database.url
    reader.stand_ins["postgres://me:secret@host/shop"] = database.url.replace("@", ":secret@")
    reader.variables.update(SOURCE_URL=database.url, PRODUCTION_URL=database.url)
    return database


@pytest.fixture
def staging(reader):
    """An empty database in PostgreSQL."""
    database = Postgres(server_of("postgres"))
    reader.stand_ins["postgres://me@staging/shop"] = database.url
    reader.variables.update(TARGET_URL=database.url, STAGING_URL=database.url)
    return database


@pytest.fixture
def mariadb(reader):
    """An empty database in MariaDB."""
    server, name = server_of("mariadb"), f"manual_{uuid.uuid4().hex}"
    login = ["--no-defaults", "--host=127.0.0.1", f"--port={urlsplit(server).port}", "--user=root"]
    client("mariadb", *login, sql=f"CREATE DATABASE {name}")
    reader.stand_ins["mysql://me@staging/shop"] = f"{server}/{name}"


@pytest.fixture
def s3(reader):
    """An empty folder in MinIO."""
    reader.variables.update(
        AWS_ENDPOINT_URL=server_of("s3"), AWS_ACCESS_KEY_ID="testkey", AWS_SECRET_ACCESS_KEY="testsecret"
    )
    reader.stand_ins["s3://lake/"] = f"s3://test/manual-{uuid.uuid4().hex}/"
