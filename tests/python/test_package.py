"""Run by tests/e2e/embedding.rs, in a folder that has in.db and its plain and masked copies."""

import os
import signal
import subprocess
import sys
import threading
import time

import duckdb
import pandas
import polars
import pyarrow
import pyarrow.parquet
import pytest
import veilflow

RULES = {"id": "format_preserving", "email": "email", "born": {"policy": "date_shift", "days": 9}}
FLOW = {"source": "in.db", "mask": {f"person.{name}": rule for name, rule in RULES.items()}}
PLAIN = pyarrow.parquet.read_table("plain/person")


def rows(data):
    return sorted(pyarrow.table(data).select(PLAIN.column_names).to_pylist(), key=lambda row: row["id"])


EXPECTED = rows(pyarrow.parquet.read_table("expected/person"))


def test_run_gives_the_commands_rows(tmp_path):
    flow = {**FLOW, "target": tmp_path / "out"}
    assert veilflow.plan(flow)["status"] == "planned" and not (tmp_path / "out").exists()
    assert veilflow.run(flow, verify=True)["rows"] == 20000
    assert rows(pyarrow.parquet.read_table(tmp_path / "out/person")) == EXPECTED


def test_read_feeds_pyarrow_polars_and_duckdb():
    people = veilflow.read(FLOW, "person")
    assert rows(people) == rows(polars.DataFrame(people)) == EXPECTED
    assert duckdb.sql("select count(*), count(email) from people").fetchall() == [(20000, 17778)]


@pytest.mark.parametrize("convert", [lambda table: table, polars.DataFrame, pyarrow.Table.to_pandas])
def test_mask_returns_the_same_kind(convert):
    frame = convert(PLAIN)
    masked = veilflow.mask(frame, RULES)
    assert type(masked) is type(frame) and rows(masked) == EXPECTED and rows(frame) == rows(PLAIN)


def test_large_empty_and_dictionary_columns():
    large = pyarrow.concat_tables([PLAIN] * 4).combine_chunks()
    assert veilflow.mask(large, RULES).slice(60000).equals(veilflow.mask(PLAIN, RULES))
    assert veilflow.mask(PLAIN.slice(0, 0), RULES).num_rows == 0
    batch = pyarrow.record_batch({"email": pyarrow.array(["a@example.org"] * 2).dictionary_encode()})
    assert veilflow.mask(batch, {"email": "email"})["email"][0].as_py() not in (None, "a@example.org")


def test_pandas_keeps_its_index_and_other_columns():
    frame = pandas.DataFrame({"email": ["a@example.org", None], 7: [object(), object()]}, index=["x", "y"])
    masked = veilflow.mask(frame, {"email": "email"})
    assert (
        list(masked.index) == ["x", "y"] and masked[7].equals(frame[7]) and list(masked.email.isna()) == [False, True]
    )


def test_pandas_keeps_the_types_of_masked_columns():
    times = pandas.to_datetime(["2020-02-03 04:05", None])
    frame = pandas.DataFrame(
        {
            "plain": [123456, 7],
            "nullable": pandas.array([2**60 + 1, None], dtype="Int64"),
            "category": pandas.Categorical(["abc", None]),
            "time": times,
            "zoned": times.tz_localize("Europe/Lisbon"),
        }
    )
    shift = {"policy": "date_shift", "days": 180}
    rules = {**dict.fromkeys(["plain", "nullable", "category"], "format_preserving"), "time": shift, "zoned": shift}
    masked = veilflow.mask(frame, rules)
    assert [dtype.name for dtype in masked.dtypes] == [dtype.name for dtype in frame.dtypes]
    values = lambda data: pyarrow.table(data).to_pylist()  # noqa: E731
    assert values(masked) == values(veilflow.mask(pyarrow.table(frame), rules)) != values(frame)


@pytest.mark.parametrize("convert", [polars.from_arrow, pyarrow.Table.to_pandas])
def test_a_frame_without_the_column_is_refused(convert):
    with pytest.raises(veilflow.Refused, match="did you mean `email`"):
        veilflow.mask(convert(PLAIN), {"land": "keep", "emial": "email"})


def test_unmasked_columns_are_not_copied():
    address = lambda table: table["land"].chunk(0).buffers()[2].address  # noqa: E731
    assert address(veilflow.mask(PLAIN, {"email": "email"})) == address(PLAIN)


def test_faults_are_typed():
    with pytest.raises(veilflow.Refused, match="did you mean `email`") as refused:
        veilflow.read({**FLOW, "mask": {"person.email": "emial"}}, "person")
    assert refused.value.findings[0].severity == "error"
    with pytest.raises(veilflow.Refused, match="no column mail"):
        veilflow.mask(PLAIN, {"mail": "email"})
    with pytest.raises(veilflow.Refused, match="needs 32"):
        veilflow.mask(PLAIN, RULES, key="short")
    with pytest.raises(veilflow.Failed) as failed:
        veilflow.mask(pyarrow.table({"e": ["canary"]}), {"e": {"policy": "email", "invalid": "fail"}})
    assert "canary" not in str(failed.value)
    with pytest.raises(TypeError):
        veilflow.mask([1], RULES)


def test_other_threads_run_and_ctrl_c_cleans_up(tmp_path):
    # A shell starts a background job with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        veilflow.run({**FLOW, "source": {"url": "in.db", "max_rate": 100}, "target": tmp_path / "out"})
        time.sleep(5)
    assert not (tmp_path / "out").exists()


def test_the_command():
    done = subprocess.run([sys.executable, "-m", "veilflow", "plan", "none.yaml"], capture_output=True, text=True)
    assert done.returncode == 2 and "cannot read none.yaml" in done.stderr
