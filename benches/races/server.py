"""The server: its start, its answers under load, a long queue and long lists."""

import json
import os
import socket
import sqlite3
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from http.client import HTTPConnection
from typing import Any

from .bench import ENVIRONMENT, Bench
from .customers import CUSTOMERS as TABLE
from .process import Failure, background
from .report import Report, progress

PASSWORD = "a-password-for-benchmarks"
COPY_A_RUN = """
    WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < ?)
    INSERT INTO run (id, job_id, status, ended, body)
    SELECT 'copy-' || n, job_id, status, ended, body FROM counter, (SELECT * FROM run ORDER BY seq DESC LIMIT 1)"""


class Api:
    def __init__(self, port: int) -> None:
        self.connection, self.headers = HTTPConnection("127.0.0.1", port), dict[str, str]()

    def call(self, path: str, body: object = None) -> Any:
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        self.connection.request("GET" if body is None else "POST", f"/optim/v1/{path}", text, self.headers)
        reply = json.load(self.connection.getresponse())
        if reply["_statusCode_"] >= 300:
            raise Failure(f"{path}: {reply['message']}")
        return reply.get("requestObj")

    def log_in(self, name: str) -> None:
        self.headers = {"Content-Type": "application/x-www-form-urlencoded"}
        token = self.call("auth/token", f"username={name}&password={PASSWORD}")["access_token"]
        self.headers = {"Authorization": f"Bearer {token}"}

    def set_up(self) -> None:
        """Makes the connection `files`, and logs in as one who may run flows."""
        self.log_in("admin")
        files = {"name": "files", "shared": True, "properties": {"type": "localfs", "path": "."}}
        self.call("connprofiles", {"connection": files})
        self.call("users", {"name": "editor", "password": PASSWORD, "role": "editor"})
        self.log_in("editor")

    def save(self, name: str, source: str) -> None:
        flow = {"source": f"files/{source}", **TABLE.rules(), "target": "files/copies/{run}"}
        self.call("flow", {"name": name, "text": json.dumps(flow)})

    def submit(self, name: str) -> str:
        return str(self.call(f"flow/submit/{name}", "")["submissionId"])

    def count(self, status: str) -> int:
        return int(self.call(f"job/runs?status={status}&limit=0")["total_count"])

    def seconds_to_run(self, names: list[str]) -> float:
        """Until these and all other runs have ended."""
        began = time.perf_counter()
        for name in names:
            self.submit(name)
        while self.count("SUBMITTED") + self.count("RUNNING"):
            time.sleep(0.05)
        return time.perf_counter() - began


def milliseconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - began)


@contextmanager
def serving(bench: Bench) -> Iterator[tuple[Api, float]]:
    """Gives a client, and the milliseconds from the start to the first answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folders = ["--data", str(bench.folder / "state"), "--allow-folder", str(bench.folder / "files")]
    command, began = [bench.binary, "serve", "--listen", f"127.0.0.1:{port}", *folders], time.perf_counter()
    with background(command, {**ENVIRONMENT, "VEILFLOW_ADMIN_PASSWORD": PASSWORD}) as server:
        while "is at" not in server.log.read_text() and server.process.poll() is None:
            time.sleep(0.005)
        api = Api(port)
        api.call("status/readyz")
        yield api, 1e3 * (time.perf_counter() - began)


def when_needed(bench: Bench, servers: ExitStack) -> Callable[[], Api]:
    @cache
    def start() -> Api:
        api, _ = servers.enter_context(serving(bench))
        api.set_up()
        return api

    return start


def run(bench: Bench, rows: int, jobs: int, runs: int) -> Report:
    report = Report("The server", ["Case", "Measured", "Goal"])

    def add(case: str, value: float, most: float | None, unit: str = "ms", faults: list[str] | None = None) -> None:
        cells = [case, f"{value:.3g} {unit}", f"at most {most:g} {unit}" if most else ""]
        report.add(cells, goal_met=most is None or value <= most, faults=faults or [])

    progress(f"Generating {rows:,} rows")
    (bench.folder / "files").mkdir()
    large = bench.parquet("files/large")
    large.generate(TABLE, rows)
    bench.parquet("files/small").generate(TABLE, 100)
    with serving(bench) as (api, start):
        add("The first start", start, 1000)
        api.set_up()
        for name in ["large", "small"]:
            api.save(f"{name}1", name)
            api.save(f"{name}2", name)
        os.sync()
        direct = bench.veilflow(large, bench.parquet("direct"), TABLE.rules()).seconds
        served = api.seconds_to_run(["large1"])
        add(f"A job of {rows:,} rows, beside {direct:.2f} s for `run`", served, None, "s")

        first, times = [api.submit(name) for name in 3 * ["large1", "large2"]][0], list[float]()
        while api.count("SUBMITTED"):
            times.append(milliseconds(lambda: api.call(f"job/spark/{first}")))
            time.sleep(0.01)
        add(
            f"99th percentile of {len(times)} status calls in two such jobs", statistics.quantiles(times, n=100)[98], 50
        )
        api.seconds_to_run([])

        queue = api.seconds_to_run([f"small{1 + number % 2}" for number in range(jobs)])
        lost = 7 + jobs - api.count("FINISHED")
        add(f"{jobs:,} queued jobs of 100 rows", queue, None, "s", [f"{lost} did not finish"] if lost else [])

        with closing(sqlite3.connect(bench.folder / "state" / "state.db")) as state, state:
            state.execute(COPY_A_RUN, [runs])
        job = api.call("flow/small2")["id"]
        paths = ["job/savedlist", f"job/spark/status/{job}", "job/runs", "job/runs?status=FINISHED"]
        paths.append(f"job/runs?offset={runs}")
        slowest = max(statistics.median(milliseconds(partial(api.call, path)) for _ in range(5)) for path in paths)
        add(f"The slowest of five lists, at {runs:,} runs", slowest, 250)
    return report
