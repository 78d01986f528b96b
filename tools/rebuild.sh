#!/usr/bin/env bash
# Rebuild native code in place, for an editable install in .venv.
#
#   tools/rebuild.sh                  every part
#   tools/rebuild.sh dialects/flow    only the given parts
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH="$PWD/.venv/bin:$PATH"

# pip builds in an environment of its own, so .venv lacks MLIR's headers and tools at first.
if ! compgen -G '.venv/lib/*/site-packages/mlir/bin/mlir-tblgen' >/dev/null; then
  sed -n '/^requires = \[/,/^]/s/^  "\(.*\)",$/\1/p' pyproject.toml |
    xargs python -m pip install --quiet cmake ninja
fi

[ $# -gt 0 ] || set -- dialects/*/CMakeLists.txt python/native/*/CMakeLists.txt
for part in "$@"; do
  part=${part%CMakeLists.txt}
  part=${part%/}
  build=build/parts/$part
  [ -e "$build/build.ninja" ] || cmake -S . -B "$build" -G Ninja --log-level=WARNING \
    -DFLOWIR_PARTS="$part" -DPython_EXECUTABLE="$PWD/.venv/bin/python"
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
  cmake --install "$build" >/dev/null
done
