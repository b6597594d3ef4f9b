# shellcheck shell=bash
# A stand-in for Snowflake: fakesnow speaks its protocol over plain HTTP, accepts any login, and runs statements in DuckDB.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Sets $snowflake_driver, the library of the real ADBC driver.
snowflake_install() {
    cached fakesnow from_pypi 'fakesnow[server]==0.12.1' snowflake-connector-python==4.8.1 duckdb==2.0.1 sqlglot==30.22.0 \
        pyarrow==27.0.0 starlette==1.11.2 uvicorn==0.58.0 adbc-driver-snowflake==1.11.0 || return
    snowflake_python=$installed/bin/python
    snowflake_driver=$(find "$installed" -name 'libadbc_driver_snowflake.*')
}

# Sets $snowflake_address.
snowflake_start() {
    local port
    temporary_folder snowflake_home
    free_port port
    # For the clients too, which would otherwise probe the metadata addresses of three clouds when they log in.
    export SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true
    cat >"$snowflake_home/serve.py" <<'PYTHON'
import asyncio, collections, sys, uuid, duckdb, uvicorn

connect = duckdb.connect
def connect_offline(*arguments, config=None, **options):
    return connect(*arguments, config={**(config or {}), "autoinstall_known_extensions": False}, **options)
duckdb.connect = connect_offline

from fakesnow import cursor
from fakesnow.server import app

# The driver's bulk load goes through a temporary stage. fakesnow forgets that stage's format, shares it between
# sessions, and skips a file whose name it has loaded before, so each load gets a stage of its own.
execute = cursor.FakeSnowflakeCursor.execute
stages = {}
def execute_with_own_stage(self, sql, *arguments, **options):
    if "ADBC$BIND" in sql:
        if sql.startswith("CREATE"):
            stages[id(self._conn)] = "ADBC_" + uuid.uuid4().hex.upper()
        elif sql.startswith("COPY"):
            sql += " FILE_FORMAT = (TYPE = PARQUET)"
        sql = sql.replace("ADBC$BIND", stages[id(self._conn)])
    return execute(self, sql, *arguments, **options)
cursor.FakeSnowflakeCursor.execute = execute_with_own_stage

# The driver sends several statements at once in one session, which fakesnow refuses.
turns = collections.defaultdict(asyncio.Lock)
async def in_turn(scope, receive, send):
    async with turns[dict(scope["headers"]).get(b"authorization")]:
        await app(scope, receive, send)

uvicorn.run(in_turn, host="127.0.0.1", port=int(sys.argv[1]), lifespan="off")
PYTHON
    launch "$snowflake_home" env "TMPDIR=$snowflake_home" "$snowflake_python" serve.py "$port"
    wait_until fakesnow listening "$port"
    snowflake_address=127.0.0.1:$port
}
