"""How long changes take to reach a masked replica under a steady pgbench load."""

from statistics import quantiles

from . import duel
from .bench import Bench
from .process import Failure, call
from .replica import Replica
from .report import Report, progress
from .stores import Postgres
from .table import Table

GOAL_MS = 1000
HISTORY = "pgbench_history"
TABLES = [Table(name, []) for name in ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", HISTORY]]
RULES = {"mask": {"*.aid": "format_preserving"}, "unlisted": "keep"}
# With a smaller share of the transactions asked for, the load was not the one that the row names.
LEAST_LOAD = 0.9


def _commits(database: Postgres) -> dict[str, float]:
    """When each transaction's history row was committed. The server has recorded it, so nothing polls the replica."""
    lines = database.sql(f"select id, extract(epoch from pg_xact_commit_timestamp(xmin)) from {HISTORY} where id > 0")
    return {key: float(time) for key, time in (line.split("|") for line in lines.splitlines())}


def run(bench: Bench, report: Report, scale: int, rate: int, seconds: int) -> None:
    source = bench.postgres("source")
    source.clear()
    call(["pgbench", "--initialize", "--quiet", f"--scale={scale}", source.url])
    source.sql(f"alter table {HISTORY} add id bigserial primary key")
    replica = Replica(bench, source, RULES)

    with replica.following() as process:

        def wait_for_replica() -> None:
            count = f"select count(*) from {HISTORY}"
            expected = source.sql(count)
            process.wait_until(lambda: replica.target.sql(count) == expected)

        # Once this row has arrived, the process has started up.
        source.sql(f"insert into {HISTORY} (id) values (0)", "checkpoint")
        wait_for_replica()
        progress(f"pgbench, {rate} transactions a second for {seconds} s")
        call(["pgbench", "--no-vacuum", "--client=4", f"--rate={rate}", f"--time={seconds}", source.url])
        wait_for_replica()

    sent, arrived = _commits(source), _commits(replica.target)
    if len(sent) < 2:
        raise Failure("pgbench made too few transactions for a percentile")
    faults = replica.faults(TABLES)
    replica.remove()
    if len(sent) < LEAST_LOAD * rate * seconds:
        faults.append(f"pgbench reached only {len(sent) / seconds:.0f} transactions a second")
    delays = [1000 * (arrived.get(key, float("inf")) - time) for key, time in sent.items()]
    percentiles = quantiles(delays, n=100, method="inclusive")
    label = f"99th percentile of delay, pgbench at {rate} transactions a second (median {percentiles[49]:.0f} ms)"
    duel.add_alone(report, label, percentiles[98], GOAL_MS, "ms", faults)
