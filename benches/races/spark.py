"""The Spark contestant. Its argument is a JSON job: where to read, the SQL of each field, and where to write."""

import json
import sys
from typing import Any

from pyspark.sql import SparkSession  # type: ignore[import-not-found,unused-ignore]

# Where Debian's libpostgresql-jdbc-java puts it.
DRIVER = "/usr/share/java/postgresql.jar"
SETTINGS = {
    "spark.jars": DRIVER,
    "spark.driver.memory": "4g",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    # Its default, INT96, is a legacy type.
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}

if __name__ == "__main__":
    job: dict[str, Any] = json.loads(sys.argv[1])
    session = SparkSession.builder.master("local[*]").config(map=dict(SETTINGS)).getOrCreate()
    rows = session.read.load(**job["source"]).selectExpr(*job["fields"])
    rows.write.save(mode="overwrite", **job["target"])
