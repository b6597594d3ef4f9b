"""Private databases, and a browser that talks to one port on loopback."""

import contextlib
import html
import http.client
import os
import re
import socket
import subprocess
import time
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree

import pytest

PASSWORD = "known to the whole team"


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)
    if done.returncode:
        output = done.stderr[:2000] or done.stdout[-2000:]
        pytest.fail(f"`{' '.join(map(str, command))}` exited with {done.returncode}:\n{output}", pytrace=False)
    return done.stdout


class MariaDB:
    def __init__(self, name):
        self.name = name
        self.url = f"{os.environ['VEILFLOW_TEST_MARIADB']}/{name}"
        self.port = urlsplit(self.url).port
        self.login = ["--no-defaults", "--host=127.0.0.1", f"--port={self.port}", "--user=root"]
        call("mariadb", *self.login, f"--execute=CREATE DATABASE {name}")

    def restore(self, dump):
        call("mariadb", *self.login, self.name, input=dump.read_text())

    def cells(self):
        dump = call("mariadb-dump", *self.login, "--xml", self.name)
        for table in ElementTree.fromstring(dump).iter("table_data"):
            for field in table.iter("field"):
                yield f"{table.get('name')}.{field.get('name')}", field.text or ""


class Postgres:
    def __init__(self, name):
        server = os.environ["VEILFLOW_TEST_POSTGRES"]
        self.url = f"{server}/{name}"
        call("psql", "-X", f"{server}/postgres", f"--command=CREATE DATABASE {name}")

    def restore(self, dump):
        call("psql", "-X", "--set=ON_ERROR_STOP=1", f"--file={dump}", self.url)

    def cells(self):
        dump = call("pg_dump", "--data-only", self.url)
        for table, columns, rows in re.findall(r"^COPY (\S+) \((.*?)\) FROM stdin;\n(.*?)^\\\.$", dump, re.M | re.S):
            for row in rows.split("\n")[:-1]:
                for column, cell in zip(columns.split(", "), row.split("\t"), strict=True):
                    is_bytea = cell.startswith(r"\\x")
                    yield f"{table}.{column}", bytes.fromhex(cell[3:]).decode(errors="replace") if is_bytea else cell


class Browser:
    """It follows no redirect, so a site's address that masking has changed leads nowhere."""

    def __init__(self, host, port):
        self.host = host
        self.port = port
        self.cookies = {}

    def request(self, path, form=None, status=200):
        headers = {"Host": self.host, "Cookie": "; ".join(map("=".join, self.cookies.items()))}
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request("POST" if form else "GET", path, form and urlencode(form), headers)
            response = connection.getresponse()
            page = response.read().decode()
        self.cookies.update(cookie.split(";")[0].split("=", 1) for cookie in response.headers.get_all("Set-Cookie", []))
        if response.status != status:
            pytest.fail(f"{path} gave {response.status}: {response.getheader('Location') or page[-500:]}")
        return html.unescape(page)


@contextlib.contextmanager
def serve(command, folder, **options):
    """Runs a web server on a free port, which stands for `{port}` in the command, and gives that port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = folder / "server.log"
    with log.open("w") as output:
        command = [word.format(port=port) for word in command]
        server = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, **options)
    try:
        deadline = time.monotonic() + 300
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"the server did not start:\n{log.read_text()[:4000]}", pytrace=False)
            time.sleep(0.2)
        yield port
    finally:
        server.kill()
        server.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
