# shellcheck shell=bash
# Debian's ODBC drivers, pointed at the PostgreSQL and the MariaDB that the caller has started.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

odbc_install() {
    need_packages unixodbc odbc-postgresql odbc-mariadb libsqliteodbc
}

# Sets $odbc_postgres and $odbc_mariadb, connection strings that name no database.
odbc_start() {
    # Debian turns CommLog on, which leaves a file in /tmp for each process.
    odbc_postgres="Driver={PostgreSQL Unicode};Server=127.0.0.1;Port=${postgres_url##*:};Uid=postgres;CommLog=0"
    odbc_mariadb="Driver={MariaDB Unicode};Server=127.0.0.1;Port=$mariadb_port;Uid=root"
}
