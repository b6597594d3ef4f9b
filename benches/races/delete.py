"""Deleting archived rows from PostgreSQL, beside one hand-written statement."""

import os

from . import check, duel
from .bench import Bench
from .customers import CUSTOMERS as TABLE
from .process import measure
from .report import Report, progress

PEER = "`DELETE ... USING` a table of the keys"
# Every page holds rows that go and rows that stay.
SELECTED = "id % 2 = 0"


def run(bench: Bench, rows: int, runs: int) -> Report:
    original, source, archive = bench.parquet("source"), bench.postgres("source"), bench.parquet("archive")
    progress(f"Generating {2 * rows:,} rows")
    original.generate(TABLE, 2 * rows)
    faults: set[str] = set()

    def check_rest(tool: str) -> None:
        faults.update(f"{tool}: {fault}" for fault in check.every_row(source, TABLE, rows, f"not ({SELECTED})"))

    def veilflow() -> float:
        source.load(TABLE, original)
        # An archive deletes only from the database that it came from, and this is a new one.
        archive.clear()
        access = {"start": {TABLE.name: {"where": SELECTED}}}
        flow = bench.flow_file({"source": source.url, "access": access, "target": archive.url})
        bench.command("archive", flow)
        os.sync()
        cost = bench.command("delete", flow, "--archive", archive.url, "--yes")
        check_rest("Veilflow")
        return cost.seconds

    def by_hand() -> float:
        """Its keys are in the server beforehand, and unlike Veilflow it does not look whether a row has changed."""
        source.load(TABLE, original)
        source.sql(
            f"create table archived as select id from {TABLE.name} where {SELECTED}",
            "vacuum analyze archived",
            "checkpoint",
        )
        cost = measure(source.command(f"delete from {TABLE.name} live using archived where live.id = archived.id"))
        check_rest("SQL")
        return cost.seconds

    ours, theirs = duel.medians(runs, {"Veilflow": veilflow, PEER: by_hand}).values()
    report = duel.new_report("Deleting from PostgreSQL", runs)
    duel.add(report, f"{rows:,} archived rows of {2 * rows:,}", ours, PEER, theirs, 1.5, sorted(faults))
    return report
