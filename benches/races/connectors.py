"""Each connector in both directions, beside its system's own bulk tool."""

import os
from collections.abc import Callable
from statistics import median

from . import check
from .bench import Bench
from .customers import CUSTOMERS as TABLE
from .process import Cost, measure
from .report import Report, progress
from .stores import Parquet
from .systems import Folder, MariaDb, MongoDb, System, TextFiles

CASES = ["csv", "jsonl", "arrow", "delta", "mariadb", "mongodb"]
# How many times as fast as the peer a case must be.
GOALS = {"csv to Parquet": 2, "mariadb to mariadb": 2}


def _system(bench: Bench, case: str) -> System:
    folder, dump = str(bench.folder / "{name}"), bench.folder / "dump"
    if case == "mariadb":
        return MariaDb(os.environ["VEILFLOW_BENCH_MARIADB"] + "/{name}", "mysqldump, mysql; no masks", file=dump)
    if case == "mongodb":
        return MongoDb(os.environ["VEILFLOW_BENCH_MONGODB"] + "/{name}", "mongodump, mongorestore; no masks", file=dump)
    if case in ["csv", "jsonl"]:
        return TextFiles(folder, "DuckDB, masked", {"format": case})
    return Folder(folder, options={"format": case}) if case in CASES else System(case)


class Course:
    """One system's cases."""

    def __init__(self, bench: Bench, report: Report, case: str, original: Parquet, runs: int) -> None:
        self.bench, self.report, self.original, self.runs = bench, report, original, runs
        self.name, self.system, self.out = case.split(":")[0], _system(bench, case), bench.parquet("out")
        self.rules = TABLE.rules()
        self.without_id = {"access": {"exclude": ["*._id"], "exclude_columns_on_create": True}}

    def _race(self, label: str, ours: Callable[[], Cost], theirs: Callable[[], Cost | None]) -> None:
        laps = [(theirs(), ours()) for _ in range(self.runs)]
        our_seconds = median(cost.seconds for _, cost in laps)
        others = [cost.seconds for cost, _ in laps if cost]
        ratio = median(others) / our_seconds if others else 0
        cells = [label, f"{our_seconds:.2f}", f"{max(cost.peak_mib for _, cost in laps):.0f} MiB"]
        cells += [f"{self.system.peer}: {median(others):.2f}", f"{ratio:.2f}x"] if others else ["", ""]
        progress(" | ".join(cells))
        faults = check.masked_copy(self.out, TABLE, self.original)
        self.report.add([*cells, f"{GOALS.get(label, '')}"], goal_met=ratio >= GOALS.get(label, 0), faults=faults)

    def _export(self, source: str, rules: dict[str, object]) -> Cost:
        self.out.clear()
        return self.bench.flow({"source": source, "target": self.out.url, **rules})

    def _fill(self, source: str, has_id: bool) -> Cost:
        """Masks into a new place, which is then exported as it is, to be checked."""
        place = self.system.new_place()
        os.sync()
        cost = self.bench.flow({"source": source, "target": place, **self.rules})
        self._export(str(place["url"]), dict(self.without_id) if has_id else {})
        self.system.drop(str(place["url"]))
        return cost

    def _peer(self, command: Callable[[str], list[str] | None]) -> Cost | None:
        if not self.system.peer:
            return None
        url = str(self.system.new_place()["url"])
        self.out.clear()
        os.sync()
        found = command(url)
        cost = measure(found) if found else None
        self.system.drop(url)
        return cost

    def run(self) -> None:
        system, original, has_id = self.system, self.original, isinstance(self.system, MongoDb)
        place = system.new_place()
        system.prepare(str(place["url"]), TABLE)
        self.bench.flow({"source": original.url, "target": place})
        source = system.as_users_have_it(str(place["url"]), TABLE, original)
        self._race(
            f"{self.name} to Parquet",
            lambda: self._export(source, TABLE.rules(["*._id"] if has_id else [])),
            lambda: self._peer(lambda _: system.reader(source, TABLE, self.out)),
        )
        self._race(
            f"Parquet to {self.name}",
            lambda: self._fill(original.url, has_id=False),
            lambda: self._peer(lambda url: system.writer(url, TABLE, original)),
        )
        if system.copier(source, source):
            self._race(
                f"{self.name} to {self.name}",
                lambda: self._fill(source, has_id),
                lambda: self._peer(lambda url: system.copier(source, url)),
            )
        system.drop(source)


def run(bench: Bench, rows: int, runs: int, cases: list[str]) -> Report:
    original = bench.parquet("source")
    original.generate(TABLE, rows)
    report = Report(
        f"{rows:,} masked customers. Whole-process seconds, median of {runs}.",
        ["Case", "Veilflow", "Peak memory", "Peer", "Ratio", "Goal"],
    )
    for case in cases:
        Course(bench, report, case, original, runs).run()
    return report
