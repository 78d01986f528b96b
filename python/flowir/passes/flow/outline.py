"""Turn dispatch regions into executables and calls."""

from dataclasses import dataclass
from itertools import count

from mlir import ir

from flowir.analysis.control import operations
from flowir.dialects import flow
from flowir.ir import Pass, error_at, replace, symbols, walk
from flowir.ir.generics import uniform_value
from flowir.ir.layers import add_layers


@dataclass(frozen=True)
class OutlineDispatches(Pass, flag="flow-outline-dispatches", needs="regions"):
    """Move the body of each dispatch region into a `flow.executable`, and call that.

    The executables of `@main` are `@main_dispatch_0`, `@main_dispatch_1` and so on. They come just
    before it, and take over the region's discardable attributes.
    """

    def run(self, op: ir.Operation) -> None:
        if op.name != "builtin.module":
            raise error_at(op, f"{self.flag} adds symbols, so it must run on a module")
        functions = symbols(op)
        for function_name, function in functions.items():
            if function.name == "builtin.module":
                self.run(function)
                continue
            names = (f"{function_name}_dispatch_{number}" for number in count())
            free_names = (name for name in names if name not in functions)
            for region in walk(function, flow.DispatchRegionOp.OPERATION_NAME):
                _outline(region.opview, next(free_names), function)


def _is_uniform(op: ir.Operation) -> bool:
    return len(op.results) == 1 and uniform_value(op.result) is not None


def _outline(region: flow.DispatchRegionOp, name: str, before: ir.Operation) -> None:
    arguments, results = list(region.arguments), [result.type for result in region.results]
    signature = ir.TypeAttr.get(ir.FunctionType.get([value.type for value in arguments], results))
    with region.location:
        executable = flow.ExecutableOp(name, signature, ip=ir.InsertionPoint(before))
        region.body.blocks[0].append_to(executable.body)
        dims, ties = list(region.result_dims), region.tied_operands
        call = flow.DispatchOp(results, name, arguments, dims, ties, ip=ir.InsertionPoint(region))
    # Layers share their constants and fills, which keep the name of the first.
    ops = operations(executable.body.blocks[0])
    add_layers(executable, [inner for inner in ops if not _is_uniform(inner)])
    for key, attribute in region.attributes.items():
        if key not in call.attributes:
            executable.attributes[key] = attribute
    replace(region, list(call.results))
