#!/usr/bin/env bash
# Gives the Docker command line Compose 2 and buildx, from conda-forge, where it lacks them.
set -euo pipefail

plugins=${DOCKER_CONFIG:-$HOME/.docker}/cli-plugins
prefix=${XDG_DATA_HOME:-$HOME/.local/share}/sdflmq-docker-tools

for tool in compose buildx; do
    docker "$tool" version >/dev/null 2>&1 && continue
    [ -x "$prefix/bin/docker-$tool" ] ||
        micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
            'docker-compose=2' docker-buildx
    mkdir -p "$plugins"
    ln -sf "$prefix/bin/docker-$tool" "$plugins/"
    docker "$tool" version
done
