#!/bin/sh
# Creates the manifests' Secrets with random values, and keeps those that exist. The values reach
# kubectl through a pipe, so they are in no command line, file or output.
set -eu

case "$#:${2-}" in
1: | 2:dev) namespace=$1 ;;
*)
    echo "usage: $0 NAMESPACE [dev]    (dev: also for the overlay's PostgreSQL and S3)" >&2
    exit 2
    ;;
esac

random() { od -An -N24 -tx1 /dev/urandom | tr -d ' \n'; }

create() {
    name=$1
    shift
    found=$(kubectl -n "$namespace" get secret "$name" --ignore-not-found -o name)
    if [ -n "$found" ]; then
        echo "$found kept"
    else
        printf '%s\n' "$@" |
            kubectl -n "$namespace" create secret generic "$name" --from-env-file=/dev/stdin
    fi
}

create os2e-mlflow-admin "password=$(random)" "signing-key=$(random)"
create os2e-mlflow "MLFLOW_TRACKING_URI=http://os2e-mlflow.$namespace.svc:5000" \
    MLFLOW_TRACKING_USERNAME=os2e "MLFLOW_TRACKING_PASSWORD=$(random)"

if [ "${2-}" = dev ]; then
    create os2e-postgres PGHOST=os2e-postgres PGDATABASE=mlflow \
        PGUSER=mlflow "PGPASSWORD=$(random)"
    create os2e-s3 "AWS_ENDPOINT_URL=http://os2e-s3.$namespace.svc:8333" \
        AWS_DEFAULT_REGION=us-east-1 AWS_ACCESS_KEY_ID=os2e "AWS_SECRET_ACCESS_KEY=$(random)"
fi
