"""One round of a replica in Delta Lake, on a table and on one ten times as long."""

from pathlib import Path
from statistics import median

from . import duel
from .bench import Bench
from .customers import CUSTOMERS as TABLE
from .invent import scattered
from .replica import differences
from .report import Report, progress

CHANGES = 100
ROUNDS = 5


def _bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*"))


def _round(bench: Bench, rows: int) -> tuple[float, float, list[str]]:
    """The seconds of a round, the greatest percentage of the table that one writes, and the faults."""
    original, source = bench.parquet("source"), bench.postgres("source")
    lake = bench.parquet("lake")
    progress(f"loading {rows:,} rows")
    original.generate(TABLE, rows)
    source.load(TABLE, original)
    original.clear()
    flow = bench.flow_file({"source": source.url, **TABLE.rules(), "target": {"url": lake.url, "format": "delta"}})
    for _ in range(2):
        bench.command("replicate", flow, "--until-caught-up")
    seconds, shares = [], []
    for first in range(0, ROUNDS * CHANGES, CHANGES):
        ids = f"select {scattered('n', rows)} from generate_series({first}, {first + CHANGES - 1}) n"
        source.sql(f"update {TABLE.name} set balance = balance + 1 where id = any(array({ids}))", "checkpoint")
        before = _bytes(lake.folder)
        seconds.append(bench.command("replicate", flow, "--until-caught-up").seconds)
        shares.append(100 * (_bytes(lake.folder) - before) / before)
        progress(f"{seconds[-1]:.2f} s, {shares[-1]:.3f}% of the table")
    bench.command("replicate", flow, "--remove")
    faults = differences(bench, source.url, lake.url)
    for store in (lake, source):
        store.clear()
    return median(seconds), max(shares), faults


def run(bench: Bench, report: Report, rows: int) -> None:
    small, share, faults = _round(bench, rows)
    large, _, more_faults = _round(bench, 10 * rows)
    case = f"Delta Lake: {CHANGES} changed rows of"
    duel.add(report, f"{case} {10 * rows:,}", large, f"The same of {rows:,}", small, 2, more_faults)
    duel.add_alone(report, f"{case} {rows:,}, written", share, 5, "% of the table", faults)
