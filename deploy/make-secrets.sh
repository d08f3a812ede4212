#!/bin/sh
# Writes the composed stack's random token and passwords under the given folder, and keeps those that exist.
set -eu
cd "$1"
umask 022 # each service reads its secret as a user of its own
for secret in ridgewatch/token postgres/password grafana/password; do
    mkdir -p "$(dirname "$secret")"
    [ -s "$secret" ] || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$secret"
done
printf 'postgresql://ridgewatch:%s@postgres/ridgewatch' "$(cat postgres/password)" >postgres/url
