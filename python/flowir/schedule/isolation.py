"""Running upstream passes on a few ops of a function, and on nothing else."""

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import func

from flowir.ir import build, clone, symbols, walk
from flowir.ir.editing import inline
from flowir.ir.functions import callee_name
from flowir.ir.queries import used_values
from flowir.schedule.analysis.structure import enclosing


def transform_alone(
    op: ir.Operation,
    transform: Callable[[ir.Operation], None],
    producers: Sequence[ir.Operation] = (),
) -> list[ir.Operation]:
    """Replace `op` by what `transform` makes of a module that holds just a copy of it.

    `producers` are copied along, in front. Returns the new ops; on an error nothing has changed.
    """
    group = [*producers, op]
    made = {result for member in group for result in member.results}
    used = (value for member in group for value in used_values(member))
    inputs = [value for value in dict.fromkeys(used) if value not in made]
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        _declare_symbols(op)
        types = [value.type for value in inputs], [result.type for result in op.results]
        with build.function("sched.isolated", *types, public=True) as function:
            mapping = dict(zip(inputs, function.arguments, strict=True))
            for member in group:
                clone(member, mapping)
            if len(op.results):
                func.ReturnOp([mapping[result] for result in op.results])
    transform(module.operation)

    return inline(op, symbols(module)["sched.isolated"], inputs)


def _declare_symbols(op: ir.Operation) -> None:
    table = symbols(enclosing(op, "builtin.module")[-1])
    for name in dict.fromkeys(map(callee_name, walk(op, "func.call"))):
        signature = table[name].opview.type
        build.declare_function(name, signature.inputs, signature.results)
    for name in dict.fromkeys(x.attributes["name"].value for x in walk(op, "memref.get_global")):
        clone(table[name], {})
