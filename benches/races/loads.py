"""Loads into PostgreSQL: `replace` beside `create`, `merge` beside a hand-written upsert, and many small tables."""

import shlex
from collections.abc import Callable
from statistics import median

from . import check, duel
from .bench import Bench
from .customers import CUSTOMERS
from .process import measure
from .report import Report, progress
from .stores import Postgres

CASES = ["replace", "merge", "tables"]


def _median(runs: int, prepare: Callable[[], object], work: Callable[[], float]) -> float:
    times = []
    for _ in range(runs):
        prepare()
        times.append(work())
    return median(times)


def _pipe(reader: list[str], writer: list[str]) -> float:
    return measure(["bash", "-o", "pipefail", "-c", f"{shlex.join(reader)} | {shlex.join(writer)}"]).seconds


def customers(bench: Bench, rows: int) -> tuple[Postgres, Postgres]:
    progress(f"loading {rows:,} rows")
    bench.parquet("source").generate(CUSTOMERS, rows)
    bench.postgres("source").load(CUSTOMERS, bench.parquet("source"))
    return bench.postgres("source"), bench.postgres("target")


def replace(bench: Bench, report: Report, rows: int, runs: int) -> None:
    source, target = customers(bench, rows)
    rules = CUSTOMERS.rules()
    create = _median(runs, target.clear, lambda: bench.veilflow(source, target, rules).seconds)
    ours = _median(
        runs, lambda: target.sql("checkpoint"), lambda: bench.veilflow(source, target, rules, mode="replace").seconds
    )
    faults = check.masked_copy(target, CUSTOMERS, bench.parquet("source"))
    duel.add(report, f"`replace`, {rows:,} masked rows", ours, "`create`", create, 1.5, faults)


def merge(bench: Bench, report: Report, rows: int, runs: int) -> None:
    source, target = customers(bench, rows)
    name, key, *others = CUSTOMERS.name, *(column.name for column in CUSTOMERS.columns)

    def prepare() -> None:
        """Half of the keys are there, each with another email."""
        target.clear()
        half = source.command(f"copy (select * from {name} where {key} % 2 = 0) to stdout binary")
        _pipe(half, target.command(CUSTOMERS.definition(), f"copy {name} from stdin binary"))
        target.sql(f"alter table {name} alter email type text using 'old' || email", "vacuum analyze", "checkpoint")

    changes = ", ".join(f"{column} = excluded.{column}" for column in others)
    upsert = target.command(
        f"create temporary table incoming (like {name})",
        "copy incoming from stdin binary",
        f"insert into {name} table incoming on conflict ({key}) do update set {changes}",
    )
    theirs = _median(runs, prepare, lambda: _pipe(source.command(f"copy {name} to stdout binary"), upsert))
    ours = _median(runs, prepare, lambda: bench.veilflow(source, target, {}, mode="merge").seconds)
    faults = check.same_rows(target, CUSTOMERS, source)
    duel.add(report, f"`merge`, {rows:,} rows", ours, "COPY and `INSERT ... ON CONFLICT`", theirs, 1, faults)


def many_tables(bench: Bench, report: Report, tables: int, runs: int) -> None:
    source, target = bench.postgres("many"), bench.postgres("target")
    progress(f"creating {tables:,} tables")
    source.clear()
    source.sql(f"""
        do $$ begin for n in 1..{tables} loop
            execute format('create table t%s (id serial primary key, parent int references t%s, name text, at date)',
                           n, greatest(n / 2, 1));
            execute format('insert into t%s (parent, name, at) select g, md5(g::text), current_date
                            from generate_series(1, 20) g', n);
            commit;
        end loop; end $$""")
    theirs = _median(runs, target.clear, lambda: _pipe(["pg_dump", source.url], target.command()))
    ours = _median(runs, target.clear, lambda: bench.veilflow(source, target, {}).seconds)
    digest = f"select count(*), (select count(*) from t{tables}) from pg_constraint"
    faults = [] if target.sql(digest) == source.sql(digest) else ["keys or rows are missing"]
    duel.add(report, f"{tables:,} tables of 20 rows", ours, "`pg_dump | psql`", theirs, 0.5, faults)
    # A refresh must fit the server's default lock table too.
    bench.veilflow(source, target, {}, mode="replace")
