# shellcheck shell=bash
# No server, but a client that makes up requests from an OpenAPI document.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

schemathesis_install() {
    cached schemathesis from_pypi schemathesis==4.32.5 || return
    schemathesis_program=$installed/bin/schemathesis
}
