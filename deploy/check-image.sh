#!/bin/bash
# Builds the image with buildah, and checks that it serves as a non-root user, is healthy, and stops promptly.
# It needs root, buildah, debootstrap and Python 3.11, but no engine and no image registry: the base is a
# minimal Debian, and the wheels are fetched beforehand.
#
#   deploy/check-image.sh [FOLDER]      FOLDER keeps the base and the wheels for the next run
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(realpath "${1:-$(mktemp -d)}")
b() { buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"; }
finish() {
    [ -z "${daemon:-}" ] || kill "$daemon" 2>/dev/null || true
    b rm --all >/dev/null
    b rmi --all --force >/dev/null
    [ -n "$1" ] || rm -rf "$work"
}
kept=${1:-}
trap 'finish "$kept"' EXIT

[ -d "$work/rootfs" ] || debootstrap --variant=minbase --include=python3,python3-venv bookworm "$work/rootfs"
printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$work/rootfs/etc/pip.conf"
python3 -m pip download --quiet --only-binary :all: --dest "$work/wheels" --constraint constraints.txt . setuptools
base=$(b from scratch)
b add --quiet "$base" "$work/rootfs" / >/dev/null
b commit --quiet --rm "$base" localhost/base >/dev/null
b build --isolation chroot --pull-never --format docker --volume "$work/wheels:/wheels:ro" \
    --build-arg BASE=localhost/base --tag localhost/ridgewatch .

container=$(b from --pull-never localhost/ridgewatch)
port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
token=$(python3 -c 'import secrets; print(secrets.token_hex())')
inside() {
    b run --isolation chroot --env "RIDGEWATCH_LISTEN=127.0.0.1:$port" --env "RIDGEWATCH_TOKEN=$token" "$container" -- "$@"
}
ask() { curl --silent --show-error --fail --noproxy '*' --header "Authorization: Bearer $token" "$@"; }
mapfile -t health < <(b inspect --type image --format '{{range .Docker.Config.Healthcheck.Test}}{{println .}}{{end}}' \
    localhost/ridgewatch | sed '1d; /^$/d')
root=$(b mount "$container")
probe=(inside "${health[@]}")

inside sh -c 'echo $$; exec ridgewatch serve' >"$work/pid" &
runner=$!
ask --retry 30 --retry-connrefused --retry-delay 1 --no-show-error "http://127.0.0.1:$port/readyz" >/dev/null
daemon=$(head -n 1 "$work/pid")
[ "$(stat --format %u "/proc/$daemon")" = 10001 ]
ask --json '{"model": "m", "input_tokens": 9, "output_tokens": 9, "latency_s": 1}' \
    "http://127.0.0.1:$port/v1/events/llm" | grep -q '"accepted": *1'
for page in / /static/style.css /metrics; do ask --output /dev/null "http://127.0.0.1:$port$page"; done
"${probe[@]}"
# The build prunes Arrow, pandas and SciPy.
inside python -c 'import formulaic, psycopg, pandas, scipy.stats; pandas.DataFrame({"timestamp": range(10**9, 10**9 + 99),
    "model": "m", "input_tokens": 9, "output_tokens": 9, "latency_s": 1}).to_parquet("log.parquet")'
inside ridgewatch replay --json log.parquet | grep -q '^{"events":99,'

asked=$(date +%s%3N)
kill -TERM "$daemon"
wait "$runner"
took=$(($(date +%s%3N) - asked))
daemon=
[ "$took" -lt 10000 ] # when Docker would kill it
if "${probe[@]}" 2>/dev/null; then
    echo "The health check passes without a daemon." >&2
    exit 1
fi
written=$(find "$root" -xdev -type f -uid 10001 -not -path "$root/data/*")
[ -z "$written" ] || { echo "Written outside /data: $written" >&2; exit 1; }
echo "The image serves as user 10001, writes only to /data, and stopped in $took ms." \
    "ridgewatch adds $(du -sm "$root/opt/ridgewatch" | cut -f1) MB to its base."
