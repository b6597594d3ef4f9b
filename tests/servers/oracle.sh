# shellcheck shell=bash
# A stand-in for Oracle: seerdb speaks its protocol, and translates statements for a PostgreSQL with the orafce extension.
source "$(dirname "${BASH_SOURCE[0]}")/postgres.sh"

# Unpacks a source package of Debian's RELEASE in the current folder, from the machine's mirror, leaving apt's own lists alone.
_debian_source() {
    local release=$1 package=$2 mirror
    # shellcheck disable=SC2016
    local list=(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian')
    [[ -n $("${list[@]}") ]] || apt_install debian-archive-keyring || return
    mirror=$("${list[@]}" | sed -n 1p)
    mkdir -p lists/partial
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main" >sources.list
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$PWD/lists"
        -o "Dir::Cache=$PWD/cache")
    quietly "${apt[@]}" update && quietly "${apt[@]}" source "$package"
}

# Builds the orafce of Debian's RELEASE for the PostgreSQL in $oracle_home. The last argument only names the cache's folder.
_orafce_build() (
    local folder=$1 release=$2
    need_packages build-essential bison flex && mkdir -p "$folder"/{build,lib,share/extension} && cd "$folder/build" || exit
    _debian_source "$release" orafce || exit
    quietly make --directory orafce-*/ install "PG_CONFIG=$oracle_home/postgres/bin/pg_config" with_llvm=no \
        CC=cc 'CFLAGS=-O1 -fPIC -fwrapv -fno-strict-aliasing' "pkglibdir=$folder/lib" "datadir=$folder/share" || exit
    rm -rf "$folder/build"
)

# seerdb needs a newer PostgreSQL and a newer orafce than Debian 12 has.
oracle_install() {
    local postgres=postgresql=16.14
    # Not in the cache, which the user `postgres` may be unable to read.
    temporary_folder oracle_home && chmod 755 "$oracle_home" && from_conda "$oracle_home/postgres" "$postgres" >&2 || return
    cached orafce _orafce_build trixie "$postgres" && cp -R "$installed"/{lib,share} "$oracle_home/postgres" || return
    cached seerdb from_pypi 'seerdb[mirror]==3.3.0' 'psycopg[binary]==3.3.11' || return
    oracle_programs=$installed/bin
}

# Sets $oracle_url.
oracle_start() {
    # A PostgreSQL of its own, apart from any that the caller has.
    local port postgres_programs=$oracle_home/postgres/bin postgres_home postgres_log postgres_url
    postgres_create
    postgres_start fsync=off
    free_port port
    cat >"$oracle_home/serve.py" <<'PYTHON'
import functools
from seerdb.server import auth, launcher, session

# It would offer the password verifier of Oracle 11, and the Rust driver has only that of 12 and later.
session.make_challenge = functools.partial(auth.make_challenge, verifier_type=auth.VFR_12C_SHA2)
launcher.main()
PYTHON
    launch "$oracle_home" env MIRROR_USERS=test:testsecret "$oracle_programs/python" serve.py --host 127.0.0.1 --port "$port" \
        --failed-login-attempts 0 postgres "$postgres_url/postgres"
    wait_until seerdb listening "$port"
    oracle_url=oracle://test:testsecret@127.0.0.1:$port/FREEPDB1
}
