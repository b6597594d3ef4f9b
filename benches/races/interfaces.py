"""The Parquet race through Python, Rust and a cluster, beside the command line, and the cost of a small frame."""

import os
import shutil
import sys
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

from . import check, cluster, duel
from .bench import ENVIRONMENT, Bench
from .customers import CUSTOMERS as TABLE
from .process import Failure, call, measure
from .report import Report

COMMAND_LINE = "command line"
# How many times the command line's time each may take.
GOALS = {"python": 1.1, "rust": 1.1, "cluster": 1.3}
CASES = [*GOALS, "frames"]
LIBRARIES = ["pyarrow", "polars", "pandas"]
FRAME_ROWS = 1000
FRAME_GOAL_MS = 1


class Ways:
    """The commands that run a flow, whose file is their last argument. What they need is set up at first use."""

    def __init__(self, bench: Bench, servers: ExitStack) -> None:
        self.bench, self.servers = bench, servers

    def _built(self, name: str) -> Path:
        path = Path(self.bench.binary).parent / name
        if not path.exists():
            raise Failure(f"{path} is missing: build it with the binary, or leave its case out")
        return path

    @cached_property
    def _scheduler(self) -> str:
        return self.servers.enter_context(cluster.of_one_executor(self.bench))

    def python(self) -> list[str]:
        """A Python that has the package, laid out as in its wheel."""
        packages = self.bench.folder / "packages"
        if not packages.exists():
            shutil.copytree(Path(__file__).parents[2] / "python/veilflow", packages / "veilflow")
            shutil.copy(self._built("libveilflow_native.so"), packages / "veilflow/_native.abi3.so")
        return ["env", f"PYTHONPATH={packages}{os.pathsep}{os.environ['PYTHONPATH']}", sys.executable]

    def command(self, way: str) -> list[str]:
        if way == "python":
            return [*self.python(), "-c", "import sys, veilflow; veilflow.run(sys.argv[1])"]
        if way == "rust":
            return [str(self._built("examples/run"))]
        return [self.bench.binary, "run", *(["--cluster", self._scheduler] if way == "cluster" else [])]


def copies(bench: Bench, report: Report, rows: int, runs: int, cases: list[str]) -> None:
    original = bench.parquet("source")

    def turn(name: str, command: list[str]) -> float:
        target = bench.parquet(name)
        target.clear()
        flow = bench.flow_file({"source": original.url, **TABLE.rules(), "target": target.url})
        os.sync()
        return measure([*command, flow], ENVIRONMENT).seconds

    with ExitStack() as servers:
        ways = Ways(bench, servers)
        commands = {name: ways.command(name) for name in [COMMAND_LINE, *cases]}
        original.generate(TABLE, rows)
        seconds = duel.medians(runs, {name: partial(turn, name, command) for name, command in commands.items()})

    expected = bench.parquet(COMMAND_LINE)
    shared_faults = check.masked_copy(expected, TABLE, original)
    for case in cases:
        faults = shared_faults + check.same_rows(bench.parquet(case), TABLE, expected)
        label = f"{case}, {rows:,} masked rows"
        duel.add(report, label, seconds[case], COMMAND_LINE, seconds[COMMAND_LINE], GOALS[case], faults)


def frames(bench: Bench, report: Report, calls: int) -> None:
    original, expected, masked = bench.parquet("source"), bench.parquet("expected"), bench.parquet("masked")
    original.generate(TABLE, FRAME_ROWS)
    bench.veilflow(original, expected, TABLE.rules())
    for library in LIBRARIES:
        files = [str(original.file(TABLE)), str(masked.file(TABLE))]
        output = call(
            [*Ways(bench, ExitStack()).python(), "-m", "races.mask_frame", library, str(calls), *files], ENVIRONMENT
        )
        label = f"`veilflow.mask` on {FRAME_ROWS:,} rows in {library}, median of {calls} later calls"
        duel.add_alone(
            report, label, 1000 * float(output), FRAME_GOAL_MS, "ms", check.same_rows(masked, TABLE, expected)
        )
