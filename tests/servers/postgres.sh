# shellcheck shell=bash
# One private PostgreSQL for the life of the script that sources this file. Call, in this order:
#
#   postgres_install            finds or installs the programs, and puts them on PATH
#   postgres_create             makes a cluster in the temporary folder $postgres_home, which goes when the script exits
#   postgres_secure             optional: TLS, and the rules for scram_user, tls_user and plain_user
#   postgres_start SETTING...   starts the server on loopback and sets $postgres_url

source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/common.sh"

# Prints the folder of the newest server that has its client and the contrib extensions.
_postgres_programs() {
    local folder version
    while read -r folder; do
        version=$(basename "$(dirname "$folder")")
        if [[ -x $folder/initdb && -x $folder/psql && -f /usr/share/postgresql/$version/extension/hstore.control ]]; then
            echo "$folder"
            return
        fi
    done < <(printf '%s\n' /usr/lib/postgresql/*/bin | sort -rV)
    return 1
}

postgres_install() {
    if [[ -n ${VEILFLOW_POSTGRES_PROGRAMS:-} ]]; then
        postgres_programs=$VEILFLOW_POSTGRES_PROGRAMS
        export PATH=$postgres_programs:$PATH
        return
    fi
    _postgres_programs >/dev/null || apt_install postgresql postgresql-contrib || return 1
    postgres_programs=$(_postgres_programs) || return 1
    export PATH=$postgres_programs:$PATH
}

# Runs a command in the server's folder as its owner. PostgreSQL refuses to run as root.
_as_postgres() (
    cd "$postgres_home" || exit
    ((EUID != 0)) || set -- setpriv --reuid=postgres --regid=postgres --init-groups "$@"
    exec "$@" </dev/null
)

postgres_create() {
    # The caller's PGHOST, PGSSLMODE and the like describe some other server.
    unset "${!PG@}"
    temporary_folder postgres_home
    at_exit _postgres_stop "$postgres_home" "$postgres_programs"
    ((EUID != 0)) || chown postgres: "$postgres_home"
    _as_postgres "$postgres_programs/initdb" --pgdata=data --username=postgres --auth=trust \
        --encoding=UTF8 --no-locale --no-sync >/dev/null
    postgres_log=$postgres_home/server.log
    _postgres_configure listen_addresses=127.0.0.1 unix_socket_directories= timezone=UTC
}

_postgres_configure() {
    local setting
    for setting; do
        echo "${setting%%=*} = '${setting#*=}'"
    done >>"$postgres_home/data/postgresql.conf"
}

# Sets $postgres_ca, which signs the server's certificate, and $postgres_other_ca, which signs nothing.
# Tests create the three roles themselves.
postgres_secure() {
    make_certificates
    # The server accepts only a key that is its own.
    install -m 600 -o "$(stat -c %u "$postgres_home")" "$tls_home"/server.{crt,key} "$postgres_home"
    postgres_ca=$tls_home/ca.crt
    postgres_other_ca=$tls_home/other-ca.crt
    _postgres_configure ssl=on "ssl_cert_file=$postgres_home/server.crt" "ssl_key_file=$postgres_home/server.key"
    cat >"$postgres_home/data/pg_hba.conf" <<'RULES'
host      all  scram_user  127.0.0.1/32  scram-sha-256
hostssl   all  tls_user    127.0.0.1/32  trust
host      all  tls_user    127.0.0.1/32  reject
hostnossl all  plain_user  127.0.0.1/32  trust
host      all  plain_user  127.0.0.1/32  reject
host      all  all         127.0.0.1/32  trust
RULES
}

postgres_start() {
    local port
    _postgres_configure "$@"
    # Binding is the only test of a free port that has no race. These lie below the range given to outgoing connections.
    for port in $(shuf -i 20000-32000 -n 10); do
        rm -f "$postgres_log"
        if _as_postgres "$postgres_programs/pg_ctl" start --pgdata=data --log="$postgres_log" --wait \
            --options="-p $port" &>/dev/null; then
            postgres_url=postgresql://postgres@127.0.0.1:$port
            return
        fi
        grep -q "could not bind" "$postgres_log" || break
    done
    echo "error: PostgreSQL did not start. Its log:" >&2
    cat "$postgres_log" >&2
    return 1
}

# Stops the server that owns our data folder, and no other.
_postgres_stop() {
    local postgres_home=$1 programs=$2
    if [[ -f $postgres_home/data/postmaster.pid ]]; then
        _as_postgres "$programs/pg_ctl" stop --pgdata=data --mode=immediate --wait --silent
    fi
}
