"""The commands with which other tools make the same copies."""

import json
import os
import shlex
import sys
from urllib.parse import urlsplit

from . import duck
from .stores import Parquet, Postgres
from .table import SHIFT_DAYS, Column, Table

DUCKDB_MASKED = "DuckDB, masked"
DUCKDB_PLAIN = "DuckDB, no masks"
POLARS = "Polars, no masks"
PG_DUMP = "pg_dump | psql, no masks"
SPARK = "Spark, masked"
NAMES = [DUCKDB_MASKED, DUCKDB_PLAIN, POLARS, PG_DUMP, SPARK]


def add_key(table: Table) -> str:
    return f"alter table {table.name} add primary key (id)"


def _masked(column: Column, *, is_spark: bool = False) -> str:
    """The nearest keyed SQL to a column's policy, at one MD5 a value.

    It does less than Veilflow: its output is neither unique nor valid, and has one layout whatever the input's.
    """
    name = column.name
    salted = f"'secret' || {name}::string"
    draw = f"conv(left(md5({salted}), 15), 16, 10)::bigint" if is_spark else f"md5_number_lower({salted})"
    # Both compute a repeated subexpression once.
    digits = f"({10**15} + {draw} % {9 * 10**15})::string"
    by_policy: dict[str | None, str] = {
        None: name,
        "first_name": f"'Given' || {draw} % 4000",
        "last_name": f"'Family' || {draw} % 4000",
        "email": f"substr(md5({salted}), 1, 16) || '@mask.example'",
        "phone": f"'+1 (' || substr({digits}, 1, 3) || ') ' || substr({digits}, 4, 3) || '-' || right({digits}, 4)",
        "us_ssn": f"substr({digits}, 1, 3) || '-' || substr({digits}, 4, 2) || '-' || right({digits}, 4)",
        "credit_card": digits,
        "date_shift": f"{name} - {SHIFT_DAYS} + ({draw} % {2 * SHIFT_DAYS + 1})::integer",
        "uuid": f"md5({salted})::uuid",
        "format_preserving": f"({draw} >> 1)::bigint"
        if column.duckdb_type == "bigint"
        else f"left(repeat(md5({salted}), length({name}) // 32 + 1), length({name}))",
        "text": rf"regexp_replace({name}, '[\w.]+@[\w.]+|\+\d[\d ()-]+\d', left(md5({salted}), 16), 'g')",
        "json": f"json_merge_patch({name}, json_object('name', md5('secret' || ({name} ->> 'name')),"
        f" 'email', md5('secret' || ({name} ->> 'email')), 'phones', [md5('secret' || ({name} ->> '$.phones[0]'))]))",
    }
    if column.policy and column.duckdb_type.endswith("[]"):
        return f"list_transform({name}, lambda {name}: {by_policy[column.policy]}) as {name}"
    return f"{by_policy[column.policy]} as {name}"


def masked_fields(table: Table) -> str:
    return ", ".join(_masked(column) for column in table.copied)


def duckdb(
    source: Parquet | Postgres, target: Parquet | Postgres, tables: list[Table], *, is_masked: bool
) -> list[str]:
    ends = {"source": source, "target": target}
    script = [duck.attach(end.url, alias) for alias, end in ends.items() if isinstance(end, Postgres)]
    for table in tables:
        fields = masked_fields(table) if is_masked else ", ".join(column.name for column in table.copied)
        query = f"select {fields} from {source.scan(table) if isinstance(source, Parquet) else f'source.{table.name}'}"
        if isinstance(target, Postgres):
            script.append(f"create table target.{table.name} as {query}")
            script.append(f"call postgres_execute('target', {duck.literal(add_key(table))})")
        else:
            script.append(f"copy ({query}) to {duck.literal(target.file(table))}")
    return duck.command(*script)


def _spark(source: Parquet | Postgres, target: Parquet | Postgres, table: Table, rows: int) -> list[str]:
    def end(store: Parquet | Postgres, **tuning: object) -> dict[str, object]:
        if isinstance(store, Parquet):
            return {"format": "parquet", "path": str(store.folder / table.name)}
        url = urlsplit(store.url)
        address = f"jdbc:postgresql://{url.hostname}:{url.port}{url.path}?reWriteBatchedInserts=true"
        login = {"user": url.username, "password": url.password or "", "driver": "org.postgresql.Driver"}
        return {"format": "jdbc", "url": address, "dbtable": table.name, **login, **tuning}

    cores = len(os.sched_getaffinity(0))
    job = {
        "source": end(
            source, partitionColumn="id", lowerBound=1, upperBound=rows, numPartitions=cores, fetchsize=10_000
        ),
        "fields": [_masked(column, is_spark=True) for column in table.copied],
        "target": end(target, batchsize=10_000),
    }
    copy = [sys.executable, "-m", "races.spark", json.dumps(job)]
    if isinstance(target, Parquet):
        return copy
    return ["bash", "-c", f"{shlex.join(copy)} && {shlex.join(target.command(add_key(table)))}"]


def command(
    name: str, source: Parquet | Postgres, target: Parquet | Postgres, table: Table, rows: int
) -> list[str] | None:
    """The command of one peer for an emptied target, or None if that peer cannot make this copy."""
    plain = [column.name for column in table.copied]
    if name in [DUCKDB_MASKED, DUCKDB_PLAIN]:
        return duckdb(source, target, [table], is_masked=name == DUCKDB_MASKED)
    if name == SPARK:
        return _spark(source, target, table, rows)
    if name == POLARS and isinstance(source, Parquet) and isinstance(target, Parquet):
        return [sys.executable, "-m", "races.polars_copy", str(source.file(table)), str(target.file(table)), *plain]
    if name == PG_DUMP and isinstance(source, Postgres) and isinstance(target, Postgres):
        # pg_dump cannot leave a column out, so it also copies the excluded one.
        pipeline = f"{shlex.join(['pg_dump', source.url])} | {shlex.join(target.command())}"
        return ["bash", "-c", f"set -o pipefail; {pipeline}"]
    return None
