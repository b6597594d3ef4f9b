"""What Veilflow writes opens in Spark, and what Spark writes is read as Spark reads it."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from pyspark.sql import SparkSession


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    settings = {
        "spark.jars": ",".join(map(str, Path(os.environ["DELTA_JARS"]).glob("*.jar"))),
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.ui.enabled": "false",
    }
    session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    yield session
    session.stop()


def run(folder, arguments=("run",), **flow):
    (folder / "flow.yaml").write_text(json.dumps(flow))
    command = [os.environ["VEILFLOW_BINARY"], *arguments, "flow.yaml"]
    done = subprocess.run(command, cwd=folder, env={"VEILFLOW_KEY": "k" * 32}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rows_of(folder, source):
    return sorted(run(folder, source=source, target="-").splitlines()[1:])


def test_a_table_with_a_key_and_a_timestamp_opens_after_each_mode(spark, tmp_path):
    with closing(sqlite3.connect(tmp_path / "in.db")) as source:
        source.executescript(
            "CREATE TABLE t (id integer NOT NULL PRIMARY KEY, at timestamp);"
            "INSERT INTO t VALUES (1, '2024-01-31 10:00')"
        )
    for mode in ["create", "merge", "replace"]:
        run(tmp_path, source="in.db", target={"url": "lake", "format": "delta", "mode": mode})
        found = spark.sql(f"SELECT id, string(at) FROM delta.`{tmp_path}/lake/t`").collect()
        assert list(map(tuple, found)) == [(1, "2024-01-31 10:00:00")]


def test_a_masked_replace_leaves_no_trace_of_sparks_rows(spark, tmp_path):
    people = spark.sql("SELECT 1L id, 'real@example.org' email")
    people.write.format("delta").partitionBy("email").save(f"{tmp_path}/lake/t")
    people.write.parquet(f"{tmp_path}/in/t")
    target = {"url": "lake", "format": "delta", "mode": "replace"}
    run(tmp_path, source="in", target=target, unlisted="keep", mask={"t.email": "email"})
    paths = list((tmp_path / "lake").rglob("*"))
    assert not [path for path in paths if "real" in path.name or path.is_file() and b"real@" in path.read_bytes()]
    assert spark.read.format("delta").load(f"{tmp_path}/lake/t").count() == 1


def test_fields_that_spark_has_added_are_null_in_older_files(spark, tmp_path):
    for fields in ["'a', 1", "'a', 2, 'b', 3"]:
        writer = spark.sql(f"SELECT named_struct({fields}) s").write.format("delta").option("mergeSchema", "true")
        writer.mode("append").save(f"{tmp_path}/t")
    assert rows_of(tmp_path, "t") == ['"{""a"":1,""b"":null}"', '"{""a"":2,""b"":3}"']


def test_a_stream_has_the_files_that_it_committed(spark, tmp_path):
    spark.range(2).write.parquet(f"{tmp_path}/in")
    stream = spark.readStream.schema("id long").parquet(f"{tmp_path}/in").writeStream.trigger(availableNow=True)
    stream.option("checkpointLocation", f"{tmp_path}/state").start(f"{tmp_path}/lake/t").awaitTermination()
    next((tmp_path / "in").glob("*.parquet")).rename(tmp_path / "lake/t/part-uncommitted.parquet")
    assert rows_of(tmp_path, "lake") == ["0", "1"]


def test_dates_of_the_legacy_calendar_keep_their_days(spark, tmp_path):
    spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY")
    spark.sql("SELECT DATE '0001-01-01' day, TIMESTAMP_NTZ '1000-03-01 12:00:00' at").write.parquet(f"{tmp_path}/in/t")
    assert rows_of(tmp_path, "in") == ["0001-01-01,1000-03-01 12:00:00"]


def test_deletion_vectors_and_renamed_columns_are_read(spark, tmp_path):
    table = f"delta.`{tmp_path}/t`"
    properties = "'delta.enableDeletionVectors' = 'true', 'delta.columnMapping.mode' = 'name'"
    spark.sql(f"CREATE TABLE {table} (id long, old long, gone long) USING delta TBLPROPERTIES ({properties})")
    for statement in [
        f"INSERT INTO {table} SELECT id, id * 10, 0 FROM range(4)",
        f"DELETE FROM {table} WHERE id = 1",
        f"ALTER TABLE {table} RENAME COLUMN old TO new",
        f"ALTER TABLE {table} DROP COLUMN gone",
        f"UPDATE {table} SET new = 7 WHERE id = 2",
    ]:
        spark.sql(statement)
    assert list((tmp_path / "t").rglob("deletion_vector_*"))
    assert rows_of(tmp_path, "t") == ["0,0", "2,7", "3,30"]


def test_a_replica_opens_after_each_round_and_after_sparks_maintenance(spark, tmp_path):
    server = os.environ["VEILFLOW_TEST_POSTGRES"]

    def psql(sql, database="spark_replica"):
        return subprocess.check_output(["psql", "-XAtq", f"{server}/{database}", "-c", sql], text=True).strip()

    psql("CREATE DATABASE spark_replica", "postgres")
    psql("CREATE TABLE t (id int PRIMARY KEY, part int, n int)")
    psql("INSERT INTO t SELECT g, g % 2 FROM generate_series(1, 99) g")
    target = {"url": "lake", "format": "delta", "partition_by": ["part"]}
    table = f"delta.`{tmp_path}/lake/t`"
    changes = [
        f"UPDATE t SET n = {n}, part = 0 WHERE id = {n}; DELETE FROM t WHERE id = {n + 50}" for n in range(1, 10)
    ]
    for change in [
        "SELECT",
        *changes,
        "ALTER TABLE t ADD at timestamp",
        "DELETE FROM t WHERE id = 99",
        "DELETE FROM t WHERE id = 98",
    ]:
        psql(change)
        run(tmp_path, ["replicate", "--until-caught-up"], source=f"{server}/spark_replica", target=target)
        totals = "SELECT concat_ws('|', count(*), sum(id), sum(part), sum(n)) FROM"
        assert spark.sql(f"{totals} {table}").first()[0] == psql(f"{totals} t")
        if "99" in change:
            spark.sql(f"OPTIMIZE {table}")
