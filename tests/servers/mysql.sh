# shellcheck shell=bash
# MySQL, where root has no password. local_infile keeps its default, off, as on most servers that users have.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

mysql_install() {
    need mariadb mariadb-client && cached mysql from_conda mysql-server=8.4.2 || return
    mysql_programs=$installed/bin
}

# The arguments are more options for the server. Sets $mysql_url.
mysql_start() {
    local port
    unset "${!MYSQL_@}"
    make_certificates
    temporary_folder mysql_home
    free_port port
    local server=("$mysql_programs/mysqld" --no-defaults "--datadir=$mysql_home/data" "--tmpdir=$mysql_home")
    ((EUID != 0)) || server+=(--user=root)
    quietly "${server[@]}" --initialize-insecure "$@"
    # This build defaults to utf8mb3, unlike those of MySQL itself.
    launch "$mysql_home" "${server[@]}" --bind-address=127.0.0.1 "--port=$port" "--socket=$mysql_home/socket" --mysqlx=OFF \
        --character-set-server=utf8mb4 --collation-server=utf8mb4_0900_ai_ci \
        "--ssl-cert=$tls_home/server.crt" "--ssl-key=$tls_home/server.key" "$@"
    wait_until MySQL mariadb --no-defaults --host=127.0.0.1 "--port=$port" --user=root --execute='SELECT 1'
    mysql_url=mysql://root@127.0.0.1:$port
    mysql_ca=$tls_home/ca.crt
}
