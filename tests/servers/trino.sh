# shellcheck shell=bash
# One Trino node with the catalogs `memory` and `tpch`, over plain HTTP, that accepts any user name.
source "$(dirname "${BASH_SOURCE[0]}")/maven.sh"

trino_install() {
    need curl curl && cached trino from_conda trino-server=434 || return
    trino_prefix=$installed
}

# Trino takes requests well before its one worker can run them.
_trino_answers() {
    local reply
    reply=$(local_curl --header 'X-Trino-User: test' --data 'SELECT count(name) FROM tpch.tiny.region' "$1/v1/statement") || return
    while [[ $reply =~ \"nextUri\":\"([^\"]+) ]]; do
        reply=$(local_curl --header 'X-Trino-User: test' "${BASH_REMATCH[1]}") || return
    done
    echo "$reply"
    [[ $reply == *'"state":"FINISHED"'* ]]
}

# Sets $trino_url.
trino_start() {
    local port catalog programs=$trino_prefix/opt/trino-server
    temporary_folder trino_home
    free_port port
    mkdir -p "$trino_home"/{etc/catalog,plugin}
    # Loading all the plugins would take most of the time.
    for catalog in memory tpch; do
        ln -s "$programs/plugin/$catalog" "$trino_home/plugin"
        echo "connector.name=$catalog" >"$trino_home/etc/catalog/$catalog.properties"
    done
    echo memory.max-data-per-node=512MB >>"$trino_home/etc/catalog/memory.properties"
    cat >"$trino_home/etc/config.properties" <<PROPERTIES
node.environment=test
node.bind-ip=127.0.0.1
node.internal-address=127.0.0.1
http-server.http.port=$port
http-server.log.enabled=false
discovery.uri=http://127.0.0.1:$port
web-ui.enabled=false
PROPERTIES
    # Trino refuses to start with fewer than 4096 open files.
    ulimit -S -n "$(ulimit -H -n)"
    small_java 1536m
    launch "$trino_home" "$trino_prefix/bin/java" "${java_options[@]}" -Djdk.attach.allowAttachSelf=true \
        "-Djava.io.tmpdir=$trino_home" -Dconfig=etc/config.properties -classpath "$programs/lib/*" io.trino.server.TrinoServer
    wait_until Trino _trino_answers "http://127.0.0.1:$port"
    trino_url=trino://test@127.0.0.1:$port
}
