"""The three kinds of source and target: how each is emptied, filled and read back, without Veilflow."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from duckdb import DuckDBPyConnection

from . import duck
from .process import Failure, call
from .table import Table

PSQL = ["psql", "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]


@dataclass(frozen=True)
class Parquet:
    """A folder with a subfolder of files for each table."""

    folder: Path

    @property
    def url(self) -> str:
        return str(self.folder)

    def file(self, table: Table) -> Path:
        """The place for a table that is written as one file."""
        (self.folder / table.name).mkdir(parents=True, exist_ok=True)
        return self.folder / table.name / "rows.parquet"

    def scan(self, table: Table) -> str:
        return f"read_parquet({duck.literal(self.folder / table.name / '*.parquet')})"

    def clear(self) -> None:
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def generate(self, table: Table, rows: int) -> None:
        self.write(table, table.query(rows))

    def write(self, table: Table, query: str) -> None:
        self.clear()
        with duck.connect() as session:
            session.execute("set preserve_insertion_order = true")
            session.execute(f"copy ({query}) to {duck.literal(self.file(table))} (compression snappy)")

    def expose(self, session: DuckDBPyConnection, table: Table, name: str) -> None:
        session.execute(f"create view {name} as from {self.scan(table)}")


@dataclass(frozen=True)
class Postgres:
    server: str
    database: str

    @property
    def url(self) -> str:
        return f"{self.server}/{self.database}"

    def command(self, *statements: str) -> list[str]:
        return [*PSQL, *(f"--command={statement}" for statement in statements), self.url]

    def sql(self, *statements: str) -> str:
        return call(self.command(*statements)).strip()

    def clear(self) -> None:
        # The checkpoint keeps one run's dirty pages from being written during the next.
        Postgres(self.server, "postgres").sql(
            f"drop database if exists {self.database} with (force)", f"create database {self.database}", "checkpoint"
        )

    def load(self, table: Table, data: Parquet) -> None:
        self.clear()
        fields = ", ".join(
            f"translate(to_json({column.name}), '[]', '{{}}')" if column.postgres_type.endswith("[]") else column.name
            for column in table.columns
        )
        copy = f"copy {table.name} from stdin (format csv, freeze)"
        command = self.command("begin", table.definition(), copy, "commit", "vacuum analyze", "checkpoint")
        with subprocess.Popen(command, stdin=subprocess.PIPE) as loader, duck.connect() as session:
            assert loader.stdin is not None
            session.execute("set preserve_insertion_order = true")
            session.execute(
                f"copy (select {fields} from {data.scan(table)}) to '/dev/fd/{loader.stdin.fileno()}'"
                " (format csv, header false, use_tmp_file false)"
            )
        if loader.returncode != 0:
            raise Failure(f"could not load {table.name} into PostgreSQL")

    def expose(self, session: DuckDBPyConnection, table: Table, name: str) -> None:
        session.execute(duck.attach(self.url, f"{name}_database"))
        present = session.table(f"{name}_database.public.{table.name}").columns
        # DuckDB would read an unbounded numeric as a double, and hide lost digits.
        as_text = {column.name for column in table.columns if column.postgres_type == "numeric"}
        fields = ", ".join(f"{column}::text" if column in as_text else column for column in present)
        query = duck.literal(f"select {fields} from {table.name}")
        session.execute(f"create view {name} as from postgres_query('{name}_database', {query})")


@dataclass(frozen=True)
class Sqlite:
    """Holds small tables of integers and text only: their rows pass through Python."""

    path: Path

    @property
    def url(self) -> str:
        return f"sqlite:{self.path}"

    def clear(self) -> None:
        for suffix in ("", "-journal", "-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    def load(self, table: Table, data: Parquet) -> None:
        self.clear()
        with duck.connect() as session, closing(sqlite3.connect(self.path)) as database:
            database.execute(table.definition())
            rows = session.execute(f"from {data.scan(table)}").fetchall()
            database.executemany(f"insert into {table.name} values ({', '.join('?' * len(table.columns))})", rows)
            database.commit()

    def expose(self, session: DuckDBPyConnection, table: Table, name: str) -> None:
        with closing(sqlite3.connect(self.path)) as database:
            cursor = database.execute(f"select * from {table.name}")
            columns = [f"{description[0]} varchar" for description in cursor.description]
            session.execute(f"create table {name} ({', '.join(columns)})")
            if rows := cursor.fetchall():
                session.executemany(f"insert into {name} values ({', '.join('?' * len(columns))})", rows)


Store = Parquet | Postgres | Sqlite
