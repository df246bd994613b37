#!/bin/sh
# Pins the image's libraries to those in .venv, which needs the `server` extra.
set -eu
cd "$(dirname "$0")/.."
pins=$(.venv/bin/python -m pip list --format=freeze --exclude os2e --exclude pip)
printf '%s\n' "# Written by docker/lock.sh. A pin installs nothing by itself." "$pins" |
    sed 's/+.*//' >docker/constraints.txt
