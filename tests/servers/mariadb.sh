# shellcheck shell=bash
# Debian's MariaDB, where root has no password.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

mariadb_install() {
    PATH=$PATH:/usr/sbin
    need mariadbd mariadb-server && need mariadb-install-db mariadb-server && need mariadb mariadb-client
}

# The arguments are more options for the server. Sets $mariadb_url, $mariadb_port and $mariadb_ca. TLS is offered, not required.
mariadb_start() {
    # The caller's MYSQL_HOST, MYSQL_PWD and the like describe some other server.
    unset "${!MYSQL_@}"
    make_certificates
    temporary_folder mariadb_home
    free_port mariadb_port
    local shared=(--no-defaults "--datadir=$mariadb_home/data" "--tmpdir=$mariadb_home")
    ((EUID != 0)) || shared+=(--user=root)
    quietly mariadb-install-db "${shared[@]}" --auth-root-authentication-method=normal --skip-test-db --skip-name-resolve
    launch "$mariadb_home" mariadbd "${shared[@]}" --bind-address=127.0.0.1 "--port=$mariadb_port" \
        "--socket=$mariadb_home/socket" --character-set-server=utf8mb4 --local-infile=ON --max-allowed-packet=64M \
        "--ssl-cert=$tls_home/server.crt" "--ssl-key=$tls_home/server.key" "$@"
    wait_until MariaDB mariadb --no-defaults --host=127.0.0.1 "--port=$mariadb_port" --user=root --execute='SELECT 1'
    mariadb_url=mysql://root@127.0.0.1:$mariadb_port
    mariadb_ca=$tls_home/ca.crt
}
