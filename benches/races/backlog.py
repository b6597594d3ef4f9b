"""Catching up on mixed changes, masked, beside PostgreSQL's own unmasked subscription on the same log."""

from statistics import median

from . import check, duel
from .bench import Bench
from .customers import CUSTOMERS as TABLE
from .invent import scattered
from .process import measure
from .replica import Replica
from .report import Report, progress
from .stores import Postgres

PEER = "A subscription, no masks"
TRANSACTION = 100


def _copies(new_id: str, condition: str) -> str:
    others = ", ".join(column.name for column in TABLE.columns[1:])
    return f"insert into {TABLE.name} select {new_id}, {others} from {TABLE.name} where {condition}"


def _change(source: Postgres, rows: int, changes: int) -> None:
    """Half are updates, 30% inserts and 20% deletes. No row changes twice, so merging changes saves nothing."""
    source.sql(
        "set synchronous_commit = off",
        f"""do $$ declare ids bigint[]; begin for done in 0..{changes - 1} by {TRANSACTION} loop
            ids = array(select {scattered("n", rows)}
                        from generate_series(done, least(done + {TRANSACTION}, {changes}) - 1) n);
            update {TABLE.name} set email = 'new.' || email, balance = balance + 1 where id = any(ids[:50]);
            {_copies(f"id + {rows}", "id = any(ids[51:80])")};
            delete from {TABLE.name} where id = any(ids[81:]);
            commit;
        end loop; end $$""",
        # Otherwise autovacuum would do it during one contestant's turn.
        "vacuum analyze",
        # This last row tells that a subscriber has all the others.
        _copies("0", f"id = (select min(id) from {TABLE.name})"),
    )


def _subscribe(source: Postgres, subscriber: Postgres) -> None:
    # A subscription that made its own slot on the same server would wait for itself.
    source.sql(
        f"create publication peer for table {TABLE.name}",
        "select pg_create_logical_replication_slot('peer', 'pgoutput')",
    )
    subscriber.sql(
        f"create subscription peer connection '{source.url}' publication peer"
        " with (create_slot = false, copy_data = false, enabled = false)"
    )


def _catch_up(subscriber: Postgres) -> float:
    wait = f"""do $$ begin while not exists (select from {TABLE.name} where id = 0) loop
        perform pg_sleep(0.01);
        commit;
    end loop; end $$"""
    return measure(
        subscriber.command("set statement_timeout = '30min'", "alter subscription peer enable", wait)
    ).seconds


def run(bench: Bench, report: Report, changes: int, runs: int) -> None:
    original, source, subscriber = bench.parquet("source"), bench.postgres("source"), bench.postgres("subscriber")
    rows = 2 * changes
    original.generate(TABLE, rows)
    ours, theirs, faults = [], [], set()
    for lap in range(1, runs + 1):
        progress(f"lap {lap} of {runs}: loading {rows:,} rows and making {changes:,} changes")
        source.load(TABLE, original)
        subscriber.load(TABLE, original)
        replica = Replica(bench, source, TABLE.rules())
        _subscribe(source, subscriber)
        _change(source, rows, changes)

        # Veilflow goes first: it reads the log to its end, where the subscriber's own writes would be.
        source.sql("checkpoint")
        cost = replica.catch_up()
        ours.append(cost.seconds)
        progress(f"Veilflow: {cost.seconds:.2f} s, {cost.peak_mib:.0f} MiB. {cost.output.strip()}")
        faults.update(replica.faults([TABLE]))
        replica.remove()

        theirs.append(_catch_up(subscriber))
        progress(f"{PEER}: {theirs[-1]:.2f} s")
        subscriber.sql("drop subscription peer")
        faults.update(f"{PEER}: {fault}" for fault in check.same_rows(subscriber, TABLE, source))
    subscriber.clear()
    source.clear()
    duel.add(report, f"A backlog of {changes:,} mixed changes", median(ours), PEER, median(theirs), 0.5, sorted(faults))
