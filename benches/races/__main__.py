"""The command line of `benches/run`."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from . import (
    backlog,
    binlog,
    compare,
    connectors,
    delay,
    delete,
    duel,
    interfaces,
    lake,
    loads,
    memory,
    race,
    safety,
    server,
    small,
    staging,
    subset,
    wide,
)
from .bench import Bench
from .customers import CUSTOMERS
from .mixed import MIXED
from .process import Failure
from .shapes import SHAPES

TABLES = {"customers": CUSTOMERS, "mixed": MIXED}


def count(text: str) -> int:
    number = int(text)
    if number < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def counts(text: str) -> list[int]:
    return sorted({count(part) for part in text.split(",")})


def add_only(parser: argparse.ArgumentParser, choices: list[str], option: str = "--only") -> None:
    def some(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(choices)}")
        return chosen

    parser.add_argument(option, type=some, default=",".join(choices), help="cases to run, with commas between")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Prints a Markdown table of measurements. Exits 1 on a wrong output or a missed goal.",
        epilog="`benches/run COMMAND --help` lists a command's options.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, formatter_class=argparse.ArgumentDefaultsHelpFormatter)

    races = command("race", "time masked copies beside DuckDB, Polars and pg_dump (the default command)")
    races.add_argument("--table", choices=TABLES, default="customers", help="the workload")
    races.add_argument("--rows", type=count, default=5_000_000, help="rows in the table")
    races.add_argument("--runs", type=count, default=3, help="runs of each tool")
    races.add_argument("--spark", action="store_true", help="add Spark, in the last lap alone, as it takes minutes")
    races.add_argument("--chart", type=Path, help="draw the times in this SVG file, from the top of the checkout")
    add_only(races, list(race.GOALS))

    shapes = command("wide", "time many shapes of data along each route, beside what the customers predict")
    shapes.add_argument("--scale", type=float, default=1, help="how many times the usual rows or tables")
    shapes.add_argument("--runs", type=count, default=3, help="runs of each tool")
    add_only(shapes, list(SHAPES))
    add_only(shapes, wide.ROUTES, "--routes")

    peaks = command("memory", "measure peak memory on many rows, long text and a large view")
    peaks.add_argument("--table", choices=TABLES, default="customers", help="the workload of the `growth` case")
    peaks.add_argument("--rows", type=counts, default="5000000,50000000", help="sizes of the `growth` case")
    peaks.add_argument("--text-rows", type=count, default=200_000, help="rows of the `text` case, 12.8 kB each")
    peaks.add_argument("--view-rows", type=count, default=150_000_000, help="rows of the `view` case")
    add_only(peaks, ["growth", "text", "view"])

    latency = command("small", "time a flow on a small table, from every system to every other")
    latency.add_argument("--rows", type=count, default=100, help="rows in the table")
    latency.add_argument("--runs", type=count, default=11, help="runs of each flow")
    add_only(latency, small.PAIRS)

    modes = command("loads", "time `replace`, `merge` and a database of many tables")
    modes.add_argument("--rows", type=count, default=5_000_000, help="rows of the `replace` and `merge` cases")
    modes.add_argument("--tables", type=count, default=2000, help="tables of the `tables` case")
    modes.add_argument("--runs", type=count, default=3, help="runs of each tool")
    add_only(modes, loads.CASES)

    nightly = command("staging", "time `replace` across a migration, and writing and masking SQL dumps")
    nightly.add_argument("--rows", type=count, default=5_000_000, help="rows of the table")
    nightly.add_argument("--runs", type=count, default=3, help="runs of each tool")
    add_only(nightly, staging.CASES)

    safe = command("safety", "time `init` on many tables, the leak scan, and `unlisted: check` beside `keep`")
    safe.add_argument("--tables", type=count, default=1000, help="tables of the `init` case")
    safe.add_argument("--rows", type=count, default=1_000_000, help="rows of the `scan` case")
    safe.add_argument("--check-rows", type=count, default=2_000_000, help="rows in each table of the `check` case")
    safe.add_argument("--runs", type=count, default=5, help="runs of each command")
    add_only(safe, safety.CASES)
    add_only(safe, safety.ROUTES, "--routes")

    subsets = command("subset", "time subsets beside hand-written SQL, and measure their planning and memory")
    subsets.add_argument("--scale", type=float, default=1, help="TPC-H's scale in the `share` and `one` cases")
    subsets.add_argument("--tables", type=count, default=5000, help="tables of the `tables` case")
    subsets.add_argument("--keys", type=count, default=50_000_000, help="selected rows of the `keys` case")
    subsets.add_argument("--runs", type=count, default=3, help="runs of each timed case")
    add_only(subsets, subset.CASES)

    systems = command("connectors", "time each connector in both directions, beside its own bulk tool")
    systems.add_argument("--rows", type=count, default=2_000_000, help="rows in the table")
    systems.add_argument("--runs", type=count, default=3, help="runs of each tool")
    systems.add_argument("--url", help="time this target instead; {name} in it stands for a new name")
    add_only(systems, connectors.CASES)

    ways = command("interfaces", "time Python, Rust and a cluster beside the command line, and masking a small frame")
    ways.add_argument("--rows", type=count, default=5_000_000, help="rows in the table")
    ways.add_argument("--runs", type=count, default=3, help="runs of each interface")
    ways.add_argument("--calls", type=count, default=200, help="timed calls of the `frames` case")
    add_only(ways, interfaces.CASES)

    pairs = command("compare", "time `compare` beside DuckDB's EXCEPT ALL, and measure its memory")
    pairs.add_argument("--rows", type=count, default=5_000_000, help="rows in each table of the timed cases")
    pairs.add_argument("--memory-rows", type=count, default=50_000_000, help="rows in each table of the `memory` case")
    pairs.add_argument("--runs", type=count, default=3, help="runs of each tool")
    add_only(pairs, compare.CASES)

    deletes = command("delete", "time deleting archived rows beside one hand-written DELETE")
    deletes.add_argument("--rows", type=count, default=1_000_000, help="rows to delete, of twice as many")
    deletes.add_argument("--runs", type=count, default=3, help="runs of each tool")

    replicas = command(
        "replicate", "time a backlog beside PostgreSQL's subscription, the delay, Delta Lake and MariaDB"
    )
    replicas.add_argument("--changes", type=count, default=1_000_000, help="the backlog, on twice as many rows")
    replicas.add_argument("--runs", type=count, default=3, help="runs of the `backlog` case")
    replicas.add_argument("--scale", type=count, default=10, help="pgbench's scale, in 100,000 accounts")
    replicas.add_argument("--rate", type=count, default=500, help="pgbench's transactions a second, of 4 changes each")
    replicas.add_argument("--seconds", type=count, default=60, help="how long pgbench runs")
    add_only(replicas, ["backlog", "delay", "lake", "binlog"])

    served = command("server", "time the server's start, its answers under load, a long queue and long lists")
    served.add_argument("--rows", type=count, default=5_000_000, help="rows of each large job")
    served.add_argument("--jobs", type=count, default=1000, help="small jobs to queue")
    served.add_argument("--runs", type=count, default=100_000, help="runs that the lists go through")

    if not arguments or arguments[0] not in [*commands.choices, "-h", "--help"]:
        arguments = ["race", *arguments]
    return parser.parse_args(arguments)


def main() -> int:
    options = parse(sys.argv[1:])
    with tempfile.TemporaryDirectory(prefix="veilflow-bench.") as folder:
        bench = Bench(os.environ["VEILFLOW_BINARY"], os.environ["VEILFLOW_BENCH_POSTGRES"], Path(folder))
        if options.command == "race":
            report = race.run(
                bench,
                TABLES[options.table],
                options.rows,
                options.runs,
                options.only,
                options.chart,
                with_spark=options.spark,
            )
        elif options.command == "wide":
            report = wide.run(bench, options.scale, options.runs, options.only, options.routes)
        elif options.command == "loads":
            report = duel.new_report("Loads from PostgreSQL into PostgreSQL", options.runs)
            if "replace" in options.only:
                loads.replace(bench, report, options.rows, options.runs)
            if "merge" in options.only:
                loads.merge(bench, report, options.rows, options.runs)
            if "tables" in options.only:
                loads.many_tables(bench, report, options.tables, options.runs)
        elif options.command == "staging":
            report = duel.new_report("A nightly refresh from PostgreSQL", options.runs)
            for case in options.only:
                getattr(staging, case)(bench, report, options.rows, options.runs)
        elif options.command == "safety":
            report = duel.new_report("Discovery and the checks for leaks", options.runs)
            if "init" in options.only:
                safety.init(bench, report, options.tables, options.runs)
            for route in options.routes:
                if "scan" in options.only:
                    safety.leak_scan(bench, report, route, options.rows, options.runs)
                if "check" in options.only:
                    safety.unlisted(bench, report, route, options.check_rows, options.runs)
        elif options.command == "connectors":
            report = connectors.run(bench, options.rows, options.runs, [options.url] if options.url else options.only)
        elif options.command == "interfaces":
            report = duel.new_report("The ways in, from Parquet to Parquet", options.runs)
            if cases := [case for case in options.only if case in interfaces.GOALS]:
                interfaces.copies(bench, report, options.rows, options.runs, cases)
            if "frames" in options.only:
                interfaces.frames(bench, report, options.calls)
        elif options.command == "compare":
            report = duel.new_report("Comparing two tables of customers", options.runs)
            if cases := [case for case in options.only if case in compare.TIMED]:
                compare.speed(bench, report, options.rows, options.runs, cases)
            if "memory" in options.only:
                compare.peak_memory(bench, report, options.memory_rows)
        elif options.command == "delete":
            report = delete.run(bench, options.rows, options.runs)
        elif options.command == "replicate":
            report = duel.new_report("A masked replica, by default of PostgreSQL in PostgreSQL", options.runs)
            if "backlog" in options.only:
                backlog.run(bench, report, options.changes, options.runs)
            if "delay" in options.only:
                delay.run(bench, report, options.scale, options.rate, options.seconds)
            if "lake" in options.only:
                lake.run(bench, report, options.changes)
            if "binlog" in options.only:
                binlog.run(bench, report, options.changes)
        elif options.command == "server":
            report = server.run(bench, options.rows, options.jobs, options.runs)
        elif options.command == "small":
            report = small.run(bench, options.rows, options.runs, options.only)
        elif options.command == "subset":
            report = subset.new_report(options.runs)
            if cases := [case for case in options.only if case in subset.STARTS]:
                subset.customers(bench, report, options.scale, options.runs, cases)
            if "tables" in options.only:
                subset.many_tables(bench, report, options.tables, options.runs)
            if "keys" in options.only:
                subset.many_keys(bench, report, options.keys)
        else:
            report = memory.new_report()
            if "growth" in options.only:
                memory.growth(bench, report, TABLES[options.table], options.rows)
            if "text" in options.only:
                memory.long_text(bench, report, options.text_rows)
            if "view" in options.only:
                memory.large_view(bench, report, options.view_rows)
    print(report.markdown())
    return 0 if report.passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
