# shellcheck shell=bash
# Azurite's blob service, with the account `test` and its container `test`.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

azure_install() {
    need curl curl && need openssl openssl && need npm npm && cached azurite from_npm azurite@3.37.0 || return
    azure_programs=$installed/node_modules/.bin
}

_azure_create_container() {
    local endpoint=$1 key=$2 headers signature
    headers=("x-ms-date:$(LC_ALL=C date -u '+%a, %d %b %Y %T GMT')" x-ms-version:2023-11-03)
    # Shared Key signs the method, eleven standard headers that are empty here, the x-ms headers and the resource.
    signature=$(printf 'PUT\n\n\n\n\n\n\n\n\n\n\n\n%s\n%s\n/test/test/test\nrestype:container' "${headers[@]}" |
        openssl dgst -sha256 -hmac "$key" -binary | base64)
    local_curl --request PUT --header "${headers[0]}" --header "${headers[1]}" --header 'Content-Length: 0' \
        --header "Authorization: SharedKey test:$signature" "$endpoint/test?restype=container"
}

# Sets $azure_connection, a connection string.
azure_start() {
    local port endpoint key=testkey encoded
    encoded=$(printf %s "$key" | base64)
    temporary_folder azure_home
    free_port port
    launch "$azure_home" env "AZURITE_ACCOUNTS=test:$encoded" "$azure_programs/azurite-blob" --location "$azure_home" \
        --blobHost 127.0.0.1 --blobPort "$port" --disableTelemetry --skipApiVersionCheck --silent
    endpoint=http://127.0.0.1:$port/test
    wait_until Azurite _azure_create_container "$endpoint" "$key"
    azure_connection="DefaultEndpointsProtocol=http;AccountName=test;AccountKey=$encoded;BlobEndpoint=$endpoint"
}
