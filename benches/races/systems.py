"""The places that `benches/run connectors` copies into and out of, each with its own bulk tool."""

import shlex
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from . import duck, peers
from .process import call
from .stores import Parquet
from .table import Table


def shell(script: str) -> list[str]:
    return ["bash", "-c", f"set -o pipefail; {script}"]


@dataclass
class System:
    """Any URL. Each place in it is a schema or a folder of its own, and is left there."""

    server: str
    peer: str = ""
    options: dict[str, str] = field(default_factory=dict)

    def new_place(self) -> dict[str, object]:
        """An empty target."""
        name = f"bench_{uuid.uuid4().hex[:8]}"
        return {"url": self.server.replace("{name}", name), **self.options}

    def drop(self, url: str) -> None:
        pass

    def prepare(self, url: str, table: Table) -> None:
        """Creates the table that is to be the source, where its types are not Veilflow's to choose."""

    def as_users_have_it(self, url: str, table: Table, original: Parquet) -> str:
        """The source, without what Veilflow keeps beside a table that it wrote."""
        return url

    def reader(self, url: str, table: Table, out: Parquet) -> list[str] | None:
        return None

    def writer(self, url: str, table: Table, original: Parquet) -> list[str] | None:
        return None

    def copier(self, source: str, target: str) -> list[str] | None:
        return None


class Folder(System):
    def drop(self, url: str) -> None:
        shutil.rmtree(url, ignore_errors=True)


class TextFiles(Folder):
    def _file(self, url: str, table: Table) -> str:
        return duck.literal(f"{url}/{table.name}.{self.options['format']}")

    def _copy(self, query: str, url: str, table: Table) -> str:
        Path(url).mkdir(exist_ok=True)
        return f"copy ({query}) to {self._file(url, table)}"

    def as_users_have_it(self, url: str, table: Table, original: Parquet) -> str:
        self.drop(url)
        duck.connect().execute(self._copy(f"from {original.scan(table)}", url, table))
        return url

    def reader(self, url: str, table: Table, out: Parquet) -> list[str]:
        query = f"select {peers.masked_fields(table)} from {self._file(url, table)}"
        return duck.command(f"copy ({query}) to {duck.literal(out.file(table))}")

    def writer(self, url: str, table: Table, original: Parquet) -> list[str]:
        query = f"select {peers.masked_fields(table)} from {original.scan(table)}"
        return duck.command(self._copy(query, url, table))


@dataclass
class Dumped(System):
    """A server whose tools dump a database to a stream, and load one."""

    file: Path = Path()

    def dump(self, url: str) -> str:
        raise NotImplementedError

    def load(self, url: str) -> str:
        raise NotImplementedError

    def reader(self, url: str, table: Table, out: Parquet) -> list[str]:
        return shell(f"{self.dump(url)} > {shlex.quote(str(self.file))}")

    def writer(self, url: str, table: Table, original: Parquet) -> list[str]:
        """It loads what `reader` saved."""
        return shell(f"{self.load(url)} < {shlex.quote(str(self.file))}")

    def copier(self, source: str, target: str) -> list[str]:
        return shell(f"{self.dump(source)} | {self.load(target)}")


class MariaDb(Dumped):
    def _client(self, program: str, url: str) -> str:
        address, _, database = url.removeprefix("mysql://root@").partition("/")
        return f"{program} --no-defaults -h127.0.0.1 -P{address.split(':')[1]} -uroot {database}"

    def sql(self, url: str, sql: str) -> None:
        call([*self._client("mariadb", url).split(), "-e", sql])

    def new_place(self) -> dict[str, object]:
        place = super().new_place()
        server, name = str(place["url"]).rsplit("/", 1)
        self.sql(server, f"create database {name}")
        return place

    def drop(self, url: str) -> None:
        self.sql(url, f"drop database {url.rsplit('/', 1)[1]}")

    def prepare(self, url: str, table: Table) -> None:
        self.sql(url, table.definition().replace(" text", " varchar(100)").replace("timestamptz", "timestamp null"))

    def dump(self, url: str) -> str:
        return self._client("mariadb-dump", url) + " --single-transaction"

    def load(self, url: str) -> str:
        return self._client("mariadb", url)


class MongoDb(Dumped):
    def as_users_have_it(self, url: str, table: Table, original: Parquet) -> str:
        plain = str(self.new_place()["url"])
        call(shell(f"{self.dump(url)} --collection={table.name} | {self.load(plain)}"))
        return plain

    def dump(self, url: str) -> str:
        return f"mongodump --quiet --archive --uri={url}"

    def load(self, url: str) -> str:
        server, name = url.rsplit("/", 1)
        return f"mongorestore --quiet --archive --uri={server} --nsFrom='$db$.$name$' --nsTo='{name}.$name$'"
