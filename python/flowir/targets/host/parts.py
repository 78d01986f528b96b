"""Split a program into modules that compile on their own."""

from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir

from flowir.ir import build, symbols, walk
from flowir.targets.host.calls import kernels_of
from flowir.targets.host.link_names import REFERENCES

# Large enough that setting up the passes for a part costs little beside running them.
_PART_OPS = 2000


class Part(NamedTuple):
    module: ir.Operation
    is_vectorized: bool
    """Whether its loops were vectorized and unrolled already."""
    owner: ir.Module | None = None


def split(module: ir.Operation) -> Iterator[Part]:
    """Move the vectorized kernels out, largest first. The last part is what remains of `module`."""
    table = symbols(module)
    candidates = []
    for kernel in kernels_of(module).values():
        ops = walk(kernel)
        names = [op.name for op in ops]
        if any(name.startswith("vector.") for name in names):
            used = [
                op.attributes[REFERENCES[name]].value
                for op, name in zip(ops, names, strict=True)
                if name in REFERENCES
            ]
            candidates.append((len(ops), kernel, used))
    candidates.sort(key=lambda candidate: candidate[0])

    while candidates:
        owner, size, referenced = ir.Module.create(), 0, {}
        if "flowir.threads" in module.attributes:
            owner.operation.attributes["flowir.threads"] = module.attributes["flowir.threads"]
        while candidates and size < _PART_OPS:
            count, kernel, used = candidates.pop()
            size += count
            referenced.update(dict.fromkeys(used))
            with ir.InsertionPoint(kernel):
                table[kernel.attributes["sym_name"].value] = _declare(kernel)
            owner.body.append(kernel)
        defined = symbols(owner)
        with ir.InsertionPoint(owner.body):
            for name in referenced:
                if name not in defined:
                    _declare(table[name])
        yield Part(owner.operation, True, owner)
    yield Part(module, False)


def _declare(symbol: ir.Operation) -> ir.Operation:
    if symbol.name != "func.func" or not len(symbol.regions[0].blocks):
        return symbol.clone(ip=ir.InsertionPoint.current).operation
    type = symbol.opview.type
    name = symbol.attributes["sym_name"].value
    return build.declare_function(name, type.inputs, type.results).operation
