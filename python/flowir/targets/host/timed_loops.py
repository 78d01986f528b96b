"""Give the host program's named loop nests, such as scheduled blocks, rows in the profile."""

from dataclasses import dataclass

from mlir import ir

from flowir.analysis.control import PARALLEL_LOOPS, blocks_of, operations
from flowir.ir import Pass, symbols, walk
from flowir.ir.layers import layer_of
from flowir.targets.host.calls import kernels_of
from flowir.targets.host.link_names import source_name
from flowir.targets.host.native_types import i64, word
from flowir.targets.host.runtime_calls import Runtime

_ROWS = "flowir.timed_loops"


@dataclass(frozen=True)
class TimeLoops(Pass, flag="host-time-loops", needs="kernels"):
    """Time each outermost loop nest that has a layer's or a block's name and calls nothing.

    Their rows in the profile follow the kernels'. The module's `flowir.timed_loops` lists them.
    """

    def run(self, op: ir.Operation) -> None:
        runtime, kernels = Runtime(op), kernels_of(op)
        rows: list[ir.Attribute] = []
        for name, function in symbols(op).items():
            if function.name != "func.func" or name in kernels:
                continue
            for number, nest in enumerate(_named_nests(function)):
                with ir.InsertionPoint(nest), nest.location:
                    began = runtime.call("flowir_kernel_begin", [], i64())
                with ir.InsertionPoint.after(nest), nest.location:
                    runtime.call("flowir_kernel_end", [word(len(kernels) + len(rows)), began])
                label = f"{source_name(function)}_loops_{number}"
                rows.append(ir.Location.name(label, nest.location).attr)
        if rows:
            op.attributes[_ROWS] = ir.ArrayAttr.get(rows)


def timed_loops(module: ir.Operation) -> list[tuple[str, ir.Location]]:
    """The name and the place of each nest that `TimeLoops` found."""
    rows = map(ir.Location.from_attr, module.attributes.get(_ROWS, ()))
    return [(row.name_str, row.child_loc) for row in rows]


def _named_nests(op: ir.Operation) -> list[ir.Operation]:
    found = []
    for inner in (inner for block in blocks_of(op) for inner in operations(block)):
        is_loop = inner.name == "scf.for" or inner.name in PARALLEL_LOOPS
        if is_loop and layer_of(inner) and not walk(inner, ("func.call", "llvm.call")):
            found.append(inner)
        elif inner.name not in PARALLEL_LOOPS:
            found += _named_nests(inner)
    return found
