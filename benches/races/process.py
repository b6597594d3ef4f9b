"""Running other programs, and measuring them."""

import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 120


class Failure(Exception):
    """A program failed, so there is nothing to measure."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float
    output: str = ""


def call(command: Sequence[str], environment: Mapping[str, str] | None = None, exit_code: int = 0) -> str:
    """Runs a command and returns its standard output."""
    result = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode != exit_code:
        raise Failure(f"exit code {result.returncode} from {shlex.join(command)}\n{result.stderr}")
    return result.stdout


def measure(command: Sequence[str], environment: Mapping[str, str] | None = None, exit_code: int = 0) -> Cost:
    """Returns a command's wall time, from start to exit, its peak resident memory and its standard output."""
    # Linux counts the memory that a child had before exec, so a direct child would report this process's peak.
    with tempfile.NamedTemporaryFile("r") as usage:
        began = time.perf_counter()
        timed = ["/usr/bin/time", "--quiet", "--format=%M", f"--output={usage.name}", *command]
        output = call(timed, environment, exit_code)
        return Cost(time.perf_counter() - began, int(usage.read()) / 1024, output)


@dataclass(frozen=True)
class Background:
    """A program that runs until it is stopped."""

    command: Sequence[str]
    process: subprocess.Popen[bytes]
    log: Path

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            code = self.process.poll()
            if code is not None or time.monotonic() > deadline:
                cause = f"nothing in {PATIENCE_SECONDS} s" if code is None else f"exit code {code}"
                raise Failure(f"{cause} from {shlex.join(self.command)}\n{self.log.read_text()}")
            time.sleep(0.2)


@contextmanager
def background(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[Background]:
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            yield Background(command, process, Path(log.name))
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
