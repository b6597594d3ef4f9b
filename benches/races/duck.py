"""DuckDB sessions that download nothing. As a program, runs the SQL in its arguments: the DuckDB contestant."""

import sys
from importlib import resources
from pathlib import Path

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    # Veilflow does not keep the order of rows either, and DuckDB is faster without it.
    session = duckdb.connect(config={"autoinstall_known_extensions": False, "preserve_insertion_order": False})
    return session.execute("set enable_progress_bar = false")


def literal(text: str | Path) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def attach(url: str, alias: str) -> str:
    """The statements that open a PostgreSQL database."""
    package = Path(str(resources.files("duckdb_extension_postgres_scanner")))
    [extension] = package.glob("**/postgres_scanner.duckdb_extension")
    return f"load {literal(extension)}; attach {literal(url)} as {alias} (type postgres)"


def command(*statements: str) -> list[str]:
    return [sys.executable, "-m", "races.duck", *statements]


if __name__ == "__main__":
    connect().execute("; ".join(sys.argv[1:]))
