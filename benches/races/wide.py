"""Each shape of data along each route, beside the time that the customers predict for it.

A route has yardsticks: DuckDB with and without masks for a copy, DuckDB's summary of a sample for `init`, and else the
command line's Parquet copy. The prediction is a yardstick's time on the shape, times Veilflow's share of that
yardstick on the customers. Of two, the larger counts, as either the masks or the bytes set the pace.
"""

import json
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial

from . import check, duck, duel, interfaces, peers, race, server
from .bench import ENVIRONMENT, Bench
from .process import Cost, measure
from .report import Report, progress
from .shapes import BASELINE, SHAPES, Shape
from .stores import Parquet, Postgres

COPIES = list(race.GOALS)
WAYS = ["python", "rust", "cluster", "rest", "stream", "sql"]
FEATURES = ["verify", "archive", "compare", "init"]
ROUTES = [*COPIES, *WAYS, *FEATURES]
WIDEST_GAP = 2
STREAM = """
import sys, pyarrow, veilflow
print(sum(batch.num_rows for batch in pyarrow.RecordBatchReader.from_stream(veilflow.read(sys.argv[1], 't0'))))"""


@dataclass(frozen=True)
class Result:
    cost: Cost
    yardsticks: list[float]
    faults: list[str]


class Course:
    """One shape's routes."""

    def __init__(self, bench: Bench, shape: Shape, runs: int, ways: interfaces.Ways, api: Callable[[], server.Api]):
        self.bench, self.shape, self.runs, self.ways, self.api = bench, shape, runs, ways, api
        self.tables, self.files, self.copy = shape.all_tables(), bench.parquet("files/in"), bench.parquet("files/out")
        masks = {f"*.{name}": rule for name, rule in self.tables[0].masks().items()}
        self.rules: dict[str, object] = {"mask": masks, "unlisted": "keep"}
        shape.write(self.files)

    @cached_property
    def database(self) -> Postgres:
        self.shape.load(self.bench.postgres("source"), self.files)
        return self.bench.postgres("source")

    def _race(
        self, target: Parquet | Postgres | None, ours: Callable[[], Cost], *theirs: Callable[[], list[str]]
    ) -> Result:
        costs: list[Cost] = []

        def emptied(work: Callable[[], Cost]) -> Callable[[], float]:
            def turn() -> float:
                if target:
                    target.clear()
                os.sync()
                costs.append(work())
                return costs[-1].seconds

            return turn

        def peer(command: Callable[[], list[str]]) -> Callable[[], float]:
            return emptied(lambda: measure(command(), ENVIRONMENT))

        turns = {f"yardstick {index}": peer(command) for index, command in enumerate(theirs, 1)}
        *yardsticks, seconds = duel.medians(self.runs, {**turns, race.VEILFLOW: emptied(ours)}).values()
        cost = Cost(seconds, costs[-1].peak_mib, costs[-1].output)
        return Result(cost, yardsticks, self._faults(target) if target else [])

    def _faults(self, target: Parquet | Postgres) -> list[str]:
        last = self.tables[-1]
        if last.columns[0].policy:
            return check.every_row(target, last, self.shape.rows)
        return check.masked_copy(target, last, self.files)

    def between(self, route: str) -> Result:
        source_kind, target_kind = route.split("-")
        source = self.files if source_kind == "parquet" else self.database
        target = self.copy if target_kind == "parquet" else self.bench.postgres("target")
        theirs = [
            partial(peers.duckdb, source, target, self.tables, is_masked=is_masked) for is_masked in [True, False]
        ]
        return self._race(target, lambda: race.veilflow(self.bench, source, target, self.tables, self.rules), *theirs)

    def _served(self) -> Cost:
        api, name = self.api(), f"flow{os.urandom(4).hex()}"
        # Neither an idle connection nor a token lasts for all the shapes.
        api.connection.close()
        api.log_in("editor")
        api.call(
            "flow", {"name": name, "text": json.dumps({"source": "files/in", **self.rules, "target": "files/out"})}
        )
        return Cost(api.seconds_to_run([name]), 0)

    def _query(self) -> str:
        """It counts the masked values, as printing them would cost more than masking them."""
        rules = self.tables[0].masks()

        def field(name: str) -> str:
            options = dict(rules.get(name, {}))
            return f"mask_{options.pop('policy')}({name}, '{json.dumps(options)}')" if options else name

        return f"select count(*), {', '.join(f'count({field(column.name)})' for column in self.shape.columns)} from t0"

    def beside_the_copy(self, route: str) -> Result:
        bench, files, copy = self.bench, self.files.url, self.copy
        flow = bench.flow_file({"source": files, **self.rules, "target": copy.url})
        plain = partial(list[str], [bench.binary, "run", flow])
        if route in ["rest", *interfaces.GOALS]:
            ours = self._served if route == "rest" else lambda: measure([*self.ways.command(route), flow], ENVIRONMENT)
            return self._race(copy, ours, plain)
        if route == "init":
            samples = [f"summarize from (from {self.files.scan(table)} limit 1000)" for table in self.tables]
            return self._race(None, lambda: bench.command("init", files), lambda: duck.command(*samples))
        if route == "archive":
            return self._race(copy, lambda: bench.command("archive", flow), plain)

        copied = self._race(copy, lambda: bench.command("run", flow))
        command = {
            "stream": lambda: [*self.ways.python(), "-c", STREAM, flow],
            "sql": lambda: [bench.binary, "sql", files, self._query(), "--format", "csv"],
            "verify": lambda: [bench.binary, "verify", flow],
            "compare": lambda: [bench.binary, "compare", files, files, "--key", "id"],
        }[route]()
        cost = self._race(None, lambda: measure(command, ENVIRONMENT)).cost
        is_whole = route not in WAYS or cost.output.splitlines()[-1].split(",")[0] == str(self.shape.rows)
        return Result(cost, [copied.cost.seconds], [] if is_whole else ["rows are missing"])


def run(bench: Bench, scale: float, runs: int, shapes: list[str], routes: list[str]) -> Report:
    report = Report(
        f"Whole-process seconds at scale {scale:g}, median of {runs}. The gap is the time over the prediction.",
        ["Shape", "Route", "Veilflow", "Peak memory", "Yardsticks", "Gap", "Goal"],
    )
    shares: dict[str, list[float]] = {}
    (bench.folder / "files").mkdir()
    with ExitStack() as servers:
        ways, api = interfaces.Ways(bench, servers), server.when_needed(bench, servers)
        for name in dict.fromkeys([BASELINE, *shapes]):
            progress(f"Generating: {SHAPES[name].title}")
            course = Course(bench, SHAPES[name].scaled(scale), runs, ways, api)
            for route in routes:
                result = course.between(route) if route in COPIES else course.beside_the_copy(route)
                seconds, yardsticks = result.cost.seconds, result.yardsticks
                own_shares = shares.setdefault(route, [seconds / yardstick for yardstick in yardsticks])
                gap = seconds / max(yardstick * share for yardstick, share in zip(yardsticks, own_shares, strict=True))
                peak = f"{result.cost.peak_mib:.0f} MiB" if route not in ["rest", "cluster"] else ""
                cells = [
                    course.shape.title,
                    route,
                    f"{seconds:.2f}",
                    peak,
                    ", ".join(f"{yardstick:.2f}" for yardstick in yardsticks),
                ]
                report.add([*cells, f"{gap:.2f}", f"{WIDEST_GAP}"], goal_met=gap <= WIDEST_GAP, faults=result.faults)
                progress(" | ".join(report.rows[-1]))
    return report
