"""All that an artifact depends on, as a digest. The key of a file needs no MLIR."""

import os
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from blake3 import blake3

from flowir.cache.digests import digest, file_digest
from flowir.options import CompileOptions
from flowir.runtime.cpu import host_architecture, host_features, host_l2_bytes, thread_count
from flowir.support.reads import stamp

_PACKAGE = Path(__file__).parents[1]
# What reads sources, folds constants and generates code, besides FlowIR.
_LIBRARIES = ("numpy", "ml_dtypes", "onnx", "torch_mlir")
_CPU_MODEL = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part")


def options_key(options: CompileOptions) -> str | None:
    """Of all but the source. None if the compilation runs code that no key could cover."""
    if set(options.offload) - {"blas"}:
        return None
    fields = vars(options) | {"cache": None}
    if options.passes:
        from flowir.cache.user_code import describe_passes

        passes = {at: describe_passes(steps) for at, steps in options.passes.items()}
        if None in passes.values():
            return None
        fields["passes"] = passes
    is_host = options.cpu in (None, "host")
    machine = (_host(), thread_count(options.threads)) if is_host else None
    return digest(_build(), machine, _plain(fields))


def source_key(source: Any) -> str | None:
    """Of a path, text, bytes or a module. None for what cannot be read twice, such as a pipe."""
    if isinstance(source, bytes | bytearray | memoryview):
        return digest("bytes", blake3(bytes(source)).digest())
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        if os.path.isfile(name):  # Errors quote its name, and its weights lie beside it.
            return digest("file", name, os.path.abspath(name), file_digest(name))
        return (
            digest("text", name) if isinstance(source, str) and not os.path.exists(name) else None
        )
    contents = blake3()
    source.operation.write_bytecode(SimpleNamespace(write=contents.update))
    return digest("module", contents.digest())


def _plain(value: Any) -> Any:
    """Users' containers, whose `repr` may leave things out, as Python's own."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _host() -> tuple[object, ...]:
    first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    model = [line for line in first_core if line.partition(":")[0].strip() in _CPU_MODEL]
    return host_architecture(), model, host_features(), host_l2_bytes()


@cache
def _build() -> str:
    """A version number would not do, since FlowIR is made to be edited."""
    files = sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("_native/*")])
    own = [(str(path.relative_to(_PACKAGE)), file_digest(path)) for path in files]
    specs = filter(None, map(find_spec, _LIBRARIES))
    return digest(own, [stamp(spec.origin)[1:3] for spec in specs if spec.origin])
