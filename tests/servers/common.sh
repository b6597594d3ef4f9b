# shellcheck shell=bash
# What the scripts in this folder share. Each gives the script that sources it one private server:
#
#   NAME_install   finds or installs the programs, and fails if they cannot be had
#   NAME_start     starts the server on loopback, waits until it answers, and sets $NAME_url or the like
#
# The servers stop and their data goes when that script exits, so it must leave the EXIT trap alone and use `at_exit`.

[[ -z ${servers_folder:-} ]] || return 0
servers_folder=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
servers_cache=$(realpath -m "${VEILFLOW_SERVERS:-${XDG_CACHE_HOME:-$HOME/.cache}/veilflow/servers}")

# Installs Debian packages, through sudo unless the caller is root.
apt_install() {
    local elevate=()
    command -v apt-get >/dev/null || return 1
    ((EUID == 0)) || elevate=(sudo)
    echo "Installing $*" >&2
    # One unreachable package source fails the update, though the packages may come from another.
    "${elevate[@]}" apt-get update -qq >&2 || true
    "${elevate[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

# Installs PACKAGE unless PROGRAM is on PATH.
need() {
    local program=$1 package=$2
    command -v "$program" >/dev/null || apt_install "$package"
}

# Installs the Debian packages unless all are there.
need_packages() {
    local package
    for package; do
        if [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
            apt_install "$@"
            return
        fi
    done
}

# Sets $installed to a folder of the cache, which `INSTALLER FOLDER ARGUMENT...` fills the first time.
# The folder's name depends on the arguments, so checkouts that pin different versions can share the cache.
cached() {
    local name=$1 installer=$2
    shift 2
    installed=$servers_cache/$name-$(sha256sum <<<"$*" | cut -c1-8)
    [[ ! -f $installed/.complete ]] || return 0
    mkdir -p "$servers_cache" || return
    (
        flock 9 || exit
        [[ ! -f $installed/.complete ]] || exit 0
        echo "Installing $name in $installed"
        rm -rf "$installed" && "$installer" "$installed" "$@" && touch "$installed/.complete"
    ) 9>"$installed.lock" >&2 </dev/null
}

from_conda() {
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

from_npm() {
    npm install --no-audit --no-fund --loglevel=error --prefix "$@"
}

# Makes the virtual environment if need be. The other arguments go to `pip install`.
from_pypi() {
    local venv=$1
    shift
    if [[ ! -x $venv/bin/pip || ! -x $venv/bin/python ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv || return
        python3 -m venv --clear "$venv" || return
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
}

# Sets $clients_python to a Python with the libraries in requirements.txt.
clients_install() {
    [[ -z ${clients_python:-} ]] || return 0
    local venv
    venv=$(realpath -m "${CARGO_TARGET_DIR:-$servers_folder/../../target}/python/tests")
    from_pypi "$venv" --requirement "$servers_folder/requirements.txt" || return
    clients_python=$venv/bin/python
}

_exit_commands=()

# Runs the command when the script exits, ahead of those given earlier.
at_exit() {
    _exit_commands=("${*@Q}" "${_exit_commands[@]}")
    trap _run_exit_commands EXIT
}

_run_exit_commands() {
    local command
    # A second Ctrl-C would leave the remaining servers running.
    trap '' INT TERM
    for command in "${_exit_commands[@]}"; do
        eval "$command" || true
    done
}

# Sets VARIABLE to an empty folder that goes when the script exits.
temporary_folder() {
    local -n _folder=$1
    _folder=$(mktemp -d -t "veilflow-${1%_home}.XXXXXX") || return
    at_exit rm -rf "$_folder"
}

listening() {
    (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

_given_ports=

# Sets VARIABLE to a port that nothing listens on, below the range given to outgoing connections.
free_port() {
    local _port
    for _port in $(shuf -i 20000-32000 -n 100); do
        if [[ $_given_ports != *" $_port"* ]] && ! listening "$_port"; then
            _given_ports+=" $_port"
            printf -v "$1" %s "$_port"
            return 0
        fi
    done
    echo "error: found no free port" >&2
    return 1
}

# Runs a server in the background, in FOLDER, with its output in FOLDER/server.log. Sets $server_pid and $server_log.
# The command must be the server, or exec it: only that process is stopped.
launch() {
    local folder=$1
    launch_arguments=("$@")
    shift
    server_log=$folder/server.log
    (cd "$folder" && exec "$@") </dev/null &>>"$server_log" &
    server_pid=$!
    at_exit stop_process "$server_pid"
}

# Kills the server that was launched last, and starts it again.
relaunch() {
    stop_process "$server_pid"
    launch "${launch_arguments[@]}"
}

# The data is about to go, so nothing is gained by an orderly shutdown.
stop_process() {
    # The id of a server that died may since have been given to a stranger.
    [[ $'\n'$(jobs -pr)$'\n' == *$'\n'$1$'\n'* ]] || return 0
    kill -KILL "$1"
    wait "$1" || true
} 2>/dev/null

# Repeats the command until it succeeds. Fails if the server launched last dies first, or five minutes pass.
wait_until() {
    local name=$1 deadline=$((SECONDS + 300)) output
    shift
    until output=$("$@" 2>&1 </dev/null); do
        if ! kill -0 "$server_pid" 2>/dev/null || ((SECONDS > deadline)); then
            echo "error: $name did not start. ${output:+$output$'\n'}The end of its log:" >&2
            tail -n 60 "$server_log" >&2
            return 1
        fi
        sleep 0.2
    done
}

# Shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1 </dev/null) || {
        echo "$output" >&2
        return 1
    }
}

# curl, past any proxy and the user's settings.
local_curl() {
    curl --disable --silent --show-error --fail --noproxy '*' --max-time 30 "$@"
}

# Writes NAME.key and NAME.crt. The other arguments go to `openssl req`.
_certificate() {
    local name=$1 subject=$2
    shift 2
    # An empty configuration, because the system's marks every certificate as an authority.
    quietly openssl req -config /dev/null -x509 -days 30 -subj "/CN=$subject" -out "$tls_home/$name.crt" \
        -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout "$tls_home/$name.key" "$@"
}

# Fills $tls_home, once: ca.crt signs server.crt, whose key is server.key, and other-ca.crt signs nothing.
# The certificate names `localhost` and no address, so a client that checks names refuses it on 127.0.0.1.
make_certificates() {
    [[ -z ${tls_home:-} ]] || return 0
    need openssl openssl
    temporary_folder tls_home
    local authority=(-addext "basicConstraints=critical,CA:TRUE" -addext "keyUsage=critical,keyCertSign")
    _certificate ca "Veilflow test authority" "${authority[@]}"
    _certificate other-ca "Unrelated test authority" "${authority[@]}"
    _certificate server localhost -CA "$tls_home/ca.crt" -CAkey "$tls_home/ca.key" \
        -addext "subjectAltName=DNS:localhost" -addext "basicConstraints=critical,CA:FALSE" \
        -addext "extendedKeyUsage=serverAuth"
}
