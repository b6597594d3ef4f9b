# shellcheck shell=bash
# MongoDB as a replica set of one, since a lone server has neither snapshots nor transactions.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Puts mongodump and mongorestore on PATH.
mongodb_install() {
    clients_install && cached mongodb from_conda mongodb=8.3.7 || return
    mongodb_programs=$installed/bin
    cached mongo-tools from_conda mongo-tools=100.13.0 || return
    export PATH=$PATH:$installed/bin
}

_mongodb_elect() {
    "$clients_python" - "$1" <<'PYTHON'
import sys, time, pymongo
admin = pymongo.MongoClient(sys.argv[1], directConnection=True).admin
admin.command("replSetInitiate", {"_id": "test", "members": [{"_id": 0, "host": sys.argv[1]}]})
for _ in range(600):
    if admin.command("hello")["isWritablePrimary"]:
        sys.exit()
    time.sleep(0.1)
sys.exit("error: MongoDB did not become primary")
PYTHON
}

# The arguments are more options for the server. Sets $mongodb_url.
mongodb_start() {
    local port
    temporary_folder mongodb_home
    free_port port
    mkdir "$mongodb_home/data"
    # Each collection and index is an open file.
    ulimit -S -n "$(ulimit -H -n)"
    launch "$mongodb_home" "$mongodb_programs/mongod" --dbpath=data --bind_ip=127.0.0.1 "--port=$port" --nounixsocket \
        --replSet=test "$@"
    wait_until MongoDB listening "$port"
    _mongodb_elect "127.0.0.1:$port"
    mongodb_url=mongodb://127.0.0.1:$port
}
