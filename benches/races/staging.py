"""A nightly refresh: `replace` across a migration, writing a masked dump, and masking an existing dump."""

import shlex
from itertools import count

from . import check, duel
from .bench import Bench
from .customers import CUSTOMERS
from .loads import customers
from .process import measure
from .report import Report

CASES = ["migration", "write", "mask"]
COMPRESSORS = {".sql": "cat", ".sql.gz": "gzip", ".sql.zst": "zstd"}


def _shell(pipeline: str) -> float:
    return measure(["bash", "-o", "pipefail", "-c", pipeline]).seconds


def _faults_of_dump(bench: Bench, dump: str, decompressor: str) -> list[str]:
    target = bench.postgres("target")
    target.clear()
    _shell(f"{decompressor} < {shlex.quote(dump)} | {shlex.join(target.command())}")
    return check.masked_copy(target, CUSTOMERS, bench.parquet("source"))


def _write_dump(bench: Bench, source: str, dump: str) -> float:
    return bench.flow({"source": source, **CUSTOMERS.rules(), "target": {"url": dump, "mode": "replace"}}).seconds


def migration(bench: Bench, report: Report, rows: int, runs: int) -> None:
    source, target = customers(bench, rows)
    defaults = count()

    def refresh(change: str) -> float:
        source.sql(change, "checkpoint")
        return bench.veilflow(source, target, CUSTOMERS.rules(), mode="replace").seconds

    def migrate() -> float:
        return refresh(f"alter table {CUSTOMERS.name} alter score set default {next(defaults)}")

    target.clear()
    refresh("select")
    times = duel.medians(runs, {"without": lambda: refresh("select"), "across": migrate})
    faults = check.masked_copy(target, CUSTOMERS, bench.parquet("source"))
    case = f"`replace` across a migration, {rows:,} masked rows"
    duel.add(report, case, times["across"], "`replace` without one", times["without"], 1, faults)


def write(bench: Bench, report: Report, rows: int, runs: int) -> None:
    source, _ = customers(bench, rows)

    def race(suffix: str, compressor: str) -> None:
        dump = str(bench.folder / f"masked{suffix}")
        peer = f"pg_dump {shlex.quote(source.url)} | {compressor} > {shlex.quote(str(bench.folder / 'plain'))}"
        times = duel.medians(runs, {"ours": lambda: _write_dump(bench, source.url, dump), "peer": lambda: _shell(peer)})
        faults = _faults_of_dump(bench, dump, compressor if suffix == ".sql" else f"{compressor} -d")
        case = f"A masked `{suffix}`, {rows:,} rows"
        duel.add(report, case, times["ours"], f"`pg_dump | {compressor}`", times["peer"], 1, faults)

    for suffix, compressor in COMPRESSORS.items():
        race(suffix, compressor)


def mask(bench: Bench, report: Report, rows: int, runs: int) -> None:
    source, target = customers(bench, rows)
    plain, masked = str(bench.folder / "plain.sql"), str(bench.folder / "masked.sql")
    measure(["pg_dump", "--file", plain, source.url])

    def restore() -> float:
        target.clear()
        return _shell(f"{shlex.join(target.command())} < {shlex.quote(plain)}")

    times = duel.medians(runs, {"ours": lambda: _write_dump(bench, plain, masked), "peer": restore})
    faults = _faults_of_dump(bench, masked, "cat")
    duel.add(report, f"Masking a dump of {rows:,} rows", times["ours"], "`psql`", times["peer"], 0.33, faults)
