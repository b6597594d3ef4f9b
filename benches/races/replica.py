"""A masked replica of one PostgreSQL database in another."""

from collections.abc import Mapping
from contextlib import AbstractContextManager

from . import check
from .bench import ENVIRONMENT, Bench
from .customers import CUSTOMERS
from .process import Background, Cost, Failure, background
from .stores import Postgres
from .table import Table


def differences(bench: Bench, source: str, replica: str) -> list[str]:
    """Compares a replica of the customers with a fresh run, for systems that DuckDB cannot read here."""
    fresh = bench.parquet("fresh")
    fresh.clear()
    bench.flow({"source": source, **CUSTOMERS.rules(), "target": fresh.url})
    try:
        bench.command("compare", fresh.url, replica)
    except Failure:
        return ["the replica differs from a fresh run"]
    finally:
        fresh.clear()
    return []


class Replica:
    def __init__(self, bench: Bench, source: Postgres, rules: Mapping[str, object]) -> None:
        """Makes the full load."""
        self.bench, self.source, self.rules, self.target = bench, source, rules, bench.postgres("replica")
        self.flow = bench.flow_file({"source": source.url, **rules, "target": self.target.url}, "replica")
        self.target.clear()
        self.catch_up()
        self.target.sql("vacuum analyze")
        # The load wrote to the log that the source shares, and reading past that is no part of a race.
        self.catch_up()

    def catch_up(self) -> Cost:
        return self.bench.command("replicate", self.flow, "--until-caught-up")

    def following(self) -> AbstractContextManager[Background]:
        return background([self.bench.binary, "replicate", self.flow], ENVIRONMENT)

    def faults(self, tables: list[Table]) -> list[str]:
        """A replica is right if it equals a fresh run of its flow."""
        fresh = self.bench.postgres("fresh")
        fresh.clear()
        self.bench.veilflow(self.source, fresh, self.rules)
        faults = [fault for table in tables for fault in check.same_rows(self.target, table, fresh)]
        fresh.clear()
        return faults

    def remove(self) -> None:
        """Frees the source, which cannot be dropped while a slot is in use, and leaves autovacuum nothing to do."""
        self.bench.command("replicate", self.flow, "--remove")
        self.target.clear()
