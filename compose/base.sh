#!/usr/bin/env bash
# Builds substitutes for the official images from Debian, conda-forge and PyPI packages, for hosts that reach no
# image registry. Each holds wheels of the project's dependencies, so building on it needs no network.
#   sdflmq-base            Python, Mosquitto and CPU torch
#   sdflmq-base:3.11-slim  the same without torch, for the edge image
set -euo pipefail
cd "$(dirname "$0")/.."
PATH=$PATH:/usr/sbin

fail() { echo "make base: $*" >&2; exit 1; }

docker info >/dev/null 2>&1 || fail "no Docker engine answers; start one"
recipe=$(for list in full light build; do python3 compose/requirements.py pyproject.toml $list; done |
    cat - compose/base.sh | sha256sum | cut -c1-16)
built() { [ "$(docker inspect --format '{{index .Config.Labels "sdflmq.recipe"}}' "$1" 2>/dev/null)" = "$recipe" ]; }
if built sdflmq-base && built sdflmq-base:3.11-slim; then
    echo "sdflmq-base is up to date"
    exit
fi
[ "$(id -u)" = 0 ] || fail "debootstrap needs root; run it with sudo"
command -v micromamba >/dev/null || fail "micromamba is needed, for Python and CPU torch from conda-forge"
command -v debootstrap >/dev/null || { apt-get update -qq && apt-get install -qq -y debootstrap; } ||
    fail "debootstrap is needed"

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
echo "Installing Debian"
debootstrap --variant=minbase --include=mosquitto,mosquitto-clients bookworm "$root" >/dev/null
rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_* "$root"/usr/share/{doc,locale,man}

# image TAG LIST CONDA_PACKAGE...
image() {
    local tag=$1 list=$2 python=$root/usr/local/bin/python
    shift 2
    echo "Building $tag"
    rm -rf "$root/usr/local"
    micromamba create --quiet --yes --prefix "$root/usr/local" --relocate-prefix /usr/local \
        --override-channels --channel conda-forge python=3.11 pip "$@"
    for each in "$list" build; do "$python" compose/requirements.py pyproject.toml "$each"; done | grep -v '^torch\b' |
        "$python" -m pip wheel --quiet --wheel-dir "$root/usr/local/wheels" --requirement /dev/stdin
    # A container with a tenth of a core cannot afford to compile what it imports. A few test files never compile.
    "$python" -m compileall -qq -j0 -s "$root" -p / "$root/usr/local/lib/python3.11" || true
    tar -C "$root" --exclude ./usr/local/include -c . | docker import \
        --change 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8' \
        --change 'ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/local/wheels' \
        --change "LABEL sdflmq.recipe=$recipe" - "$tag"
}

image sdflmq-base:3.11-slim light
image sdflmq-base full pytorch-cpu
