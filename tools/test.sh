#!/usr/bin/env bash
# Install FlowIR, then run all tests: lit for passes and verifiers, pytest for the rest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh
export PATH="$PWD/.venv/bin:$PATH"

unset PYTHONDONTWRITEBYTECODE # Each lit test starts Python anew, and would compile all modules again.

status=0
lit --succinct --verbose test/lit || status=1
pytest --quiet --durations=10 --numprocesses=auto --maxprocesses=4 --dist=loadfile || status=1
exit $status
