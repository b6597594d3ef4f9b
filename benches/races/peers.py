"""The commands with which other tools make the same copies."""

import shlex
import sys

from . import duck
from .stores import Parquet, Postgres
from .table import SHIFT_DAYS, Column, Table

DUCKDB_MASKED = "DuckDB, masked"
DUCKDB_PLAIN = "DuckDB, no masks"
POLARS = "Polars, no masks"
PG_DUMP = "pg_dump | psql, no masks"
NAMES = [DUCKDB_MASKED, DUCKDB_PLAIN, POLARS, PG_DUMP]


def add_key(table: Table) -> str:
    return f"alter table {table.name} add primary key (id)"


def _masked(column: Column) -> str:
    """The nearest keyed SQL to a column's policy, at one MD5 a value.

    It does less than Veilflow: its output is neither unique nor valid, and has one layout whatever the input's.
    """
    salted = f"'secret' || {column.name}::varchar"
    draw = f"md5_number_lower({salted})"
    # DuckDB computes a repeated subexpression once.
    digits = f"({10**15} + {draw} % {9 * 10**15})::varchar"
    by_policy: dict[str | None, str] = {
        None: column.name,
        "first_name": f"'Given' || {draw} % 4000",
        "last_name": f"'Family' || {draw} % 4000",
        "email": f"substr(md5({salted}), 1, 16) || '@mask.example'",
        "phone": f"'+1 (' || substr({digits}, 1, 3) || ') ' || substr({digits}, 4, 3) || '-' || right({digits}, 4)",
        "us_ssn": f"substr({digits}, 1, 3) || '-' || substr({digits}, 4, 2) || '-' || right({digits}, 4)",
        "credit_card": digits,
        "date_shift": f"{column.name} - {SHIFT_DAYS} + ({draw} % {2 * SHIFT_DAYS + 1})::integer",
    }
    return f"{by_policy[column.policy]} as {column.name}"


def masked_fields(table: Table) -> str:
    return ", ".join(_masked(column) for column in table.copied)


def _duckdb(source: Parquet | Postgres, target: Parquet | Postgres, table: Table, fields: list[str]) -> list[str]:
    script = []
    if isinstance(source, Postgres):
        script.append(duck.attach(source.url, "source"))
        query = f"select {', '.join(fields)} from source.{table.name}"
    else:
        query = f"select {', '.join(fields)} from {source.scan(table)}"
    if isinstance(target, Postgres):
        script.append(duck.attach(target.url, "target"))
        script.append(f"create table target.{table.name} as {query}")
        script.append(f"call postgres_execute('target', {duck.literal(add_key(table))})")
    else:
        script.append(f"copy ({query}) to {duck.literal(target.file(table))} (compression snappy)")
    return duck.command(*script)


def command(name: str, source: Parquet | Postgres, target: Parquet | Postgres, table: Table) -> list[str] | None:
    """The command of one peer for an emptied target, or None if that peer cannot make this copy."""
    plain = [column.name for column in table.copied]
    if name == DUCKDB_MASKED:
        return _duckdb(source, target, table, [masked_fields(table)])
    if name == DUCKDB_PLAIN:
        return _duckdb(source, target, table, plain)
    if name == POLARS and isinstance(source, Parquet) and isinstance(target, Parquet):
        return [sys.executable, "-m", "races.polars_copy", str(source.file(table)), str(target.file(table)), *plain]
    if name == PG_DUMP and isinstance(source, Postgres) and isinstance(target, Postgres):
        # pg_dump cannot leave a column out, so it also copies the excluded one.
        pipeline = f"{shlex.join(['pg_dump', source.url])} | {shlex.join(target.command())}"
        return ["bash", "-c", f"set -o pipefail; {pipeline}"]
    return None
