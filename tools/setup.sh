#!/usr/bin/env bash
# Install FlowIR into .venv, editable and with all that the tests need. Needs Python 3.10 or later
# (set PYTHON to choose one) and a C++ compiler. Does nothing if the install is up to date.
set -euo pipefail
cd "$(dirname "$0")/.."

stamp=.venv/flowir-installed
sources=$(find pyproject.toml CMakeLists.txt cmake dialects python/native -type f | sort |
  xargs cksum | cksum)
if [ -d python/flowir/_native ] && [ "$(cat "$stamp" 2>/dev/null)" = "$sources" ]; then
  exit 0
fi

echo "Installing FlowIR into .venv. The first time takes a few minutes." >&2
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
# Python compiles the modules that are used as it goes. To compile all here would take longer.
install=(.venv/bin/python -m pip install --quiet --no-compile)
# First and by itself, so that no other package pulls in a newer PyTorch than the tested one.
"${install[@]}" torch==2.13.0
"${install[@]}" --editable ".[test]"
echo "$sources" >"$stamp"
