"""Catching up on mixed changes from MariaDB's binlog into PostgreSQL, masked."""

import os

from .bench import Bench
from .customers import CUSTOMERS as TABLE
from .replica import differences
from .report import Report, progress
from .systems import MariaDb


def run(bench: Bench, report: Report, changes: int) -> None:
    """The mix is that of the backlog from PostgreSQL, in three transactions."""
    server = MariaDb(os.environ["VEILFLOW_BENCH_MARIADB"] + "/{name}")
    source = str(server.new_place()["url"])
    original, target = bench.parquet("source"), bench.postgres("replica")
    rows = 2 * changes
    progress(f"loading {rows:,} rows into MariaDB")
    original.generate(TABLE, rows)
    server.prepare(source, TABLE)
    bench.flow({"source": original.url, "target": source})
    target.clear()
    flow = bench.flow_file({"source": source, **TABLE.rules(), "target": target.url}, "replica")
    bench.command("replicate", flow, "--until-caught-up")
    target.sql("vacuum analyze", "checkpoint")
    others = ", ".join(column.name for column in TABLE.columns[1:])
    server.sql(
        source,
        f"""update {TABLE.name} set email = concat('new.', email), balance = balance + 1 where id % 20 < 5;
            insert into {TABLE.name} select id + {rows}, {others} from {TABLE.name} where id % 20 in (5, 6, 7);
            delete from {TABLE.name} where id % 20 in (8, 9) and id <= {rows}; analyze table {TABLE.name}""",
    )
    seconds = bench.command("replicate", flow, "--until-caught-up").seconds
    faults = differences(bench, source, target.url)
    server.drop(source)
    target.clear()
    report.add(
        [f"MariaDB: a backlog of {changes:,} mixed changes", f"{seconds:.2f}", *[""] * 4], goal_met=True, faults=faults
    )
