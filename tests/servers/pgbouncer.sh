# shellcheck shell=bash
# Debian's PgBouncer, in front of the tests' PostgreSQL.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

pgbouncer_install() {
    PATH=$PATH:/usr/sbin
    need pgbouncer pgbouncer
}

# The arguments are PostgreSQL's port and the pool's mode. Sets $pgbouncer_url.
pgbouncer_start() {
    local port as=()
    temporary_folder pgbouncer_home
    free_port port
    cat >"$pgbouncer_home/pgbouncer.ini" <<INI
[databases]
* = host=127.0.0.1 port=$1 user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = any
pool_mode = $2
INI
    # It refuses to run as root.
    ((EUID != 0)) || { chown -R nobody "$pgbouncer_home" && as=(--user=nobody); }
    launch "$pgbouncer_home" pgbouncer "${as[@]}" pgbouncer.ini
    wait_until PgBouncer listening "$port"
    pgbouncer_url=postgres://postgres@127.0.0.1:$port
}
