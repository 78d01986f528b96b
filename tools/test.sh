#!/usr/bin/env bash
# Install FlowIR, then run all tests: lit for passes and verifiers, pytest for the rest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh
export PATH="$PWD/.venv/bin:$PATH"

unset PYTHONDONTWRITEBYTECODE # Each lit test starts Python anew, and would compile all modules again.

# lit takes the time that pytest leaves idle, as its last files run.
log=$(mktemp)
trap 'rm -f "$log"' EXIT
nice -n 10 lit --succinct --verbose test/lit >"$log" 2>&1 &
status=0
pytest --quiet --durations=10 --numprocesses=auto --maxprocesses=4 --dist=loadfile || status=1
wait $! || status=1
cat "$log"
exit $status
