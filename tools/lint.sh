#!/usr/bin/env bash
# Check style and types.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh
export PATH="$PWD/.venv/bin:$PATH"

status=0
ruff check . || status=1
ruff format --check . || status=1
mypy || status=1
lint-imports --no-logo || status=1
find dialects python/native examples test -type f \( -name '*.c' -o -name '*.cpp' -o -name '*.h' \) \
  -exec clang-format --dry-run --Werror {} + || status=1
exit $status
