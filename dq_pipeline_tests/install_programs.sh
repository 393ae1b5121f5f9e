#!/bin/sh
# Installs the programs that three tests need and pip does not have.
# Where it may not, it says so, and pytest lists those tests as skipped.
set -eu

packages=""
command -v chromium >/dev/null || command -v chromium-browser >/dev/null || packages="chromium"
command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ||
  packages="$packages postgresql"
if [ -n "$packages" ]; then
  if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -q
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends $packages
  else
    echo "To run every test, install: $packages" >&2
  fi
fi

if ! command -v docker-compose >/dev/null; then
  if command -v micromamba >/dev/null; then
    micromamba create -q -y -p "$PWD/.venv-compose" -c conda-forge docker-compose
  else
    echo "To run every test, install: docker-compose" >&2
  fi
fi
