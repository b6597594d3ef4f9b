# shellcheck shell=bash
# MinIO, with the bucket `test` for the key testkey and the secret testsecret, and the bucket `open` for anybody.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

s3_install() {
    need curl curl && cached minio from_conda minio-server=2025.01.20.14.49.07 || return
    s3_programs=$installed/bin
}

_s3_put() {
    local path=$1 body=${2:-}
    local_curl --request PUT --aws-sigv4 aws:amz:us-east-1:s3 --user testkey:testsecret --data-binary "$body" \
        --header "x-amz-content-sha256: $(printf %s "$body" | sha256sum | cut -d' ' -f1)" "$s3_url/$path"
}

# Sets $s3_url.
s3_start() {
    local port
    unset "${!MINIO_@}"
    temporary_folder s3_home
    free_port port
    launch "$s3_home" env MINIO_ROOT_USER=testkey MINIO_ROOT_PASSWORD=testsecret \
        MINIO_BROWSER=off MINIO_UPDATE=off MINIO_CALLHOME_ENABLE=off \
        "$s3_programs/minio" server "--address=127.0.0.1:$port" --certs-dir=certificates "$s3_home/data"
    s3_url=http://127.0.0.1:$port
    wait_until MinIO _s3_put test
    _s3_put open
    _s3_put 'open?policy=' '{"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": ["arn:aws:s3:::open", "arn:aws:s3:::open/*"]}]}'
}
