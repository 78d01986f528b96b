"""External code generators: hand parts of a program to a library or an accelerator."""

from collections.abc import Mapping, Sequence

from flowir.backends.backend import Backend, CompiledModule, Pattern
from flowir.backends.function import Function, Unsupported
from flowir.backends.partition import PartitionForBackends
from flowir.backends.products import Product, find_product
from flowir.backends.records import take_attachments
from flowir.backends.registry import configure, register
from flowir.backends.run_codegen import RunCodegen
from flowir.backends.system_compiler import compile_c
from flowir.ir import Pass

__all__ = [
    "Backend",
    "CompiledModule",
    "Function",
    "PartitionForBackends",
    "Pattern",
    "Product",
    "RunCodegen",
    "Unsupported",
    "compile_c",
    "find_product",
    "pipeline",
    "register",
    "take_attachments",
]


def pipeline(offload: Sequence[str] | Mapping[str, Mapping[str, object]] = ()) -> list[Pass]:
    """The passes for `flowir.compile(offload=...)`. Functions marked by hand need no `offload`."""
    backends = tuple(configure(offload, must_compile=True))
    names = tuple(backend.name for backend in backends)
    return [PartitionForBackends(names, configured=backends), RunCodegen(configured=backends)]
