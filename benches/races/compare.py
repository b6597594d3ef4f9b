"""`veilflow compare` beside DuckDB's EXCEPT ALL both ways, and its memory on tables far larger than the budget."""

import json
from collections.abc import Callable
from functools import partial

from . import duck, duel
from .bench import Bench
from .customers import CUSTOMERS as TABLE
from .memory import DEFAULT_BUDGET_MIB
from .process import Cost, measure
from .report import Report, progress
from .stores import Parquet, Postgres

TIMED = {"keyed": "Parquet, by key", "multiset": "Parquet, without a key", "postgres": "PostgreSQL, by key"}
CASES = [*TIMED, "memory"]
PEER = "DuckDB, `EXCEPT ALL` both ways"
SOURCES_DIFFER = 3
# Of so many rows, B has one with another score and one with another key.
SPACING = 1000


def _pair(bench: Bench, rows: int) -> tuple[Parquet, Parquet]:
    """B's rows are in another order, as those of a parallel copy are."""
    progress(f"Generating {rows:,} rows, twice")
    a, b = bench.parquet("a"), bench.parquet("b")
    a.generate(TABLE, rows)
    changes = f"score + (id % {SPACING} = 0)::int as score, if((id + 1) % {SPACING} = 0, -id, id) as id"
    b.write(TABLE, f"select * replace ({changes}) from ({TABLE.query(rows, is_scattered=True)})")
    return a, b


def _planted(rows: int) -> tuple[int, int]:
    """The rows with another score, and those with another key."""
    return rows // SPACING, (rows + 1) // SPACING


def _veilflow(
    bench: Bench, a: Parquet | Postgres, b: Parquet | Postgres, rows: int, is_keyed: bool
) -> tuple[Cost, list[str]]:
    changed, moved = _planted(rows)
    key = ["--key=id"] if is_keyed else []
    cost = bench.command("compare", a.url, b.url, "--json", *key, exit_code=SOURCES_DIFFER if changed + moved else 0)
    if not is_keyed:
        changed, moved = 0, changed + moved
    expected = {"equal": rows - changed - moved, "changed": changed, "only_in_a": moved, "only_in_b": moved}
    [found] = json.loads(cost.output)["tables"]
    return cost, [
        f"{name} is {found[name]:,}, not {count:,}" for name, count in expected.items() if found[name] != count
    ]


def _duckdb(bench: Bench, a: Parquet | Postgres, b: Parquet | Postgres, rows: int) -> tuple[Cost, list[str]]:
    script = []
    for name, side in {"a": a, "b": b}.items():
        if isinstance(side, Postgres):
            script += [duck.attach(side.url, f"db_{name}"), f"create view {name} as from db_{name}.{TABLE.name}"]
        else:
            script.append(f"create view {name} as from {side.scan(TABLE)}")
    answer = bench.folder / "answer.csv"
    both_ways = "select count(*) from ((from a except all from b) union all (from b except all from a))"
    script.append(f"copy ({both_ways}) to {duck.literal(answer)} (header false)")
    cost = measure(duck.command(*script))
    found, expected = int(answer.read_text()), 2 * sum(_planted(rows))
    return cost, [] if found == expected else [f"DuckDB found {found:,} rows, not {expected:,}"]


def speed(bench: Bench, report: Report, rows: int, runs: int, cases: list[str]) -> None:
    files, databases = _pair(bench, rows), (bench.postgres("a"), bench.postgres("b"))
    if "postgres" in cases:
        for database, data in zip(databases, files, strict=True):
            database.load(TABLE, data)
    for case in cases:
        a, b = databases if case == "postgres" else files
        faults: set[str] = set()
        turns = {
            "Veilflow": partial(_turn, partial(_veilflow, bench, a, b, rows, case != "multiset"), faults),
            PEER: partial(_turn, partial(_duckdb, bench, a, b, rows), faults),
        }
        ours, theirs = duel.medians(runs, turns).values()
        duel.add(report, f"{TIMED[case]}, {rows:,} rows", ours, PEER, theirs, 1, sorted(faults))


def _turn(contestant: Callable[[], tuple[Cost, list[str]]], faults: set[str]) -> float:
    cost, found = contestant()
    faults.update(found)
    return cost.seconds


def peak_memory(bench: Bench, report: Report, rows: int) -> None:
    cost, faults = _veilflow(bench, *_pair(bench, rows), rows, is_keyed=True)
    label = f"Peak memory, {TIMED['keyed']}, {rows:,} rows in {cost.seconds:.1f} s"
    duel.add_alone(report, label, cost.peak_mib, DEFAULT_BUDGET_MIB, "MiB", faults)
