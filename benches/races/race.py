"""Veilflow beside its peers on one large table."""

import os
from collections import defaultdict
from pathlib import Path
from statistics import median

from . import check, peers
from .bench import Bench
from .process import Cost, measure
from .report import Report, progress
from .stores import Parquet, Postgres
from .table import Table

VEILFLOW = "Veilflow"
# How many times faster than DuckDB's masked copy each case must be.
GOALS = {"parquet-parquet": 5, "postgres-parquet": 3, "postgres-postgres": 3, "parquet-postgres": 3}


def veilflow(
    bench: Bench, source: Parquet | Postgres, target: Parquet | Postgres, tables: list[Table], rules: dict[str, object]
) -> Cost:
    cost = bench.veilflow(source, target, rules)
    if isinstance(source, Parquet) and isinstance(target, Postgres):
        # A bare Parquet file declares no key. DuckDB's time includes adding one, so Veilflow's must too.
        return Cost(cost.seconds + measure(target.command(*map(peers.add_key, tables))).seconds, cost.peak_mib)
    return cost


def _turn(
    bench: Bench, tool: str, source: Parquet | Postgres, target: Parquet | Postgres, table: Table, rows: int
) -> Cost | None:
    """One tool's copy into the emptied target, or None if the tool cannot make it."""
    target.clear()
    os.sync()
    if tool == VEILFLOW:
        return veilflow(bench, source, target, [table], table.rules())
    command = peers.command(tool, source, target, table, rows)
    return measure(command) if command else None


def _faults(tool: str, target: Parquet | Postgres, table: Table, original: Parquet, rows: int) -> list[str]:
    faults = check.masked_copy(target, table, original) if tool == VEILFLOW else check.every_row(target, table, rows)
    if isinstance(target, Postgres):
        faults += check.logged_and_keyed(target, table)
    return [f"{tool}: {fault}" for fault in faults]


def run(
    bench: Bench, table: Table, rows: int, runs: int, cases: list[str], chart: Path | None, *, with_spark: bool
) -> Report:
    original, database = bench.parquet("source"), bench.postgres("source")
    sources: dict[str, Parquet | Postgres] = {"parquet": original, "postgres": database}
    targets: dict[str, Parquet | Postgres] = {"parquet": bench.parquet("target"), "postgres": bench.postgres("target")}
    progress(f"Generating {rows:,} rows")
    original.generate(table, rows)
    if any(case.startswith("postgres-") for case in cases):
        database.load(table, original)

    tools = [VEILFLOW, *(name for name in peers.NAMES if with_spark or name != peers.SPARK)]
    report = Report(
        f"Table `{table.name}`, {rows:,} rows, {len(os.sched_getaffinity(0))} cores."
        f" Whole-process seconds, median of {runs}. The ratio is DuckDB's masked time over Veilflow's.",
        ["Case", *tools, "Veilflow's peak memory", "Ratio", "Goal"],
    )
    seconds_by_case = {}
    for case in cases:
        source_kind, target_kind = case.split("-")
        source, target = sources[source_kind], targets[target_kind]
        costs: dict[str, list[Cost]] = defaultdict(list)
        faults: list[str] = []
        # Every tool runs once in each lap, so a machine that slows down slows them all.
        for lap in range(1, runs + 1):
            for tool in (entrant for entrant in tools if entrant != peers.SPARK or lap == runs):
                if cost := _turn(bench, tool, source, target, table, rows):
                    progress(f"{case}, lap {lap} of {runs}: {tool}: {cost.seconds:.2f} s")
                    costs[tool].append(cost)
                    if lap == runs:
                        faults += _faults(tool, target, table, original, rows)
        target.clear()

        seconds = seconds_by_case[case] = {tool: median(cost.seconds for cost in laps) for tool, laps in costs.items()}
        times = [f"{seconds[tool]:.2f}" if tool in seconds else "" for tool in tools]
        peak = max(cost.peak_mib for cost in costs[VEILFLOW])
        ratio = seconds[peers.DUCKDB_MASKED] / seconds[VEILFLOW]
        cells = [case, *times, f"{peak:.0f} MiB", f"{ratio:.2f}x", f"{GOALS[case]}x"]
        report.add(cells, goal_met=ratio >= GOALS[case], faults=faults)
    if chart:
        # Its library is installed only when it is asked for.
        from .chart import draw

        draw(seconds_by_case, VEILFLOW, chart)
    return report
