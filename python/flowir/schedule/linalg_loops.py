"""Turns a linalg op on memrefs into the loops that it stands for."""

from mlir import ir
from mlir.dialects import cf, linalg

from flowir.ir import error_at, run_pipeline
from flowir.ir.generics import loop_of
from flowir.schedule.analysis.expressions import Expr
from flowir.schedule.analysis.lifting import Emitter, Lifter
from flowir.schedule.analysis.names import named
from flowir.schedule.analysis.structure import body_of, statements, variable_of
from flowir.schedule.isolation import transform_alone


def is_structured(op: ir.Operation) -> bool:
    return op.name.startswith("linalg.") and linalg.get_indexing_maps(op) is not None


def loop_positions(op: ir.Operation) -> list[list[int | None]]:
    """For each dimension of each operand, the loop that alone indexes it, if one does."""
    return [
        list(map(loop_of, attribute.value.results)) for attribute in linalg.get_indexing_maps(op)
    ]


def lower_to_loops(op: ir.Operation) -> tuple[list[ir.Operation], list[ir.Operation]]:
    """Replace `op` by loops. Returns them, outermost first, and the ops of the innermost."""
    depth = linalg.get_indexing_maps(op)[0].value.n_dims
    location = op.location
    _assert_sizes_agree(op)
    passes = ["convert-linalg-to-loops", "lower-affine"]
    ops = transform_alone(op, lambda module: run_pipeline(module, passes))
    loops = []
    for number in range(depth):
        if not ops or ops[-1].name != "scf.for":
            raise error_at(location, "this linalg op cannot be turned into loops")
        loops.append(ops[-1])
        variable_of(ops[-1]).set_location(named(f"d{number}", location))
        ops = statements(body_of(ops[-1]))
    return loops, ops


def _assert_sizes_agree(op: ir.Operation) -> None:
    """Loops take their bounds from one operand, and would not notice that another is larger."""
    lift, emit = Lifter(), Emitter()
    extents: dict[int, Expr] = {}
    for operand, positions in zip(op.operands, loop_positions(op), strict=True):
        sizes = lift.dims(operand) if positions else []
        for position, size in zip(positions, sizes, strict=True):
            if position is not None and extents.setdefault(position, size) != size:
                with ir.InsertionPoint(op), op.location:
                    message = f"the operands of '{op.name}' differ in size along loop {position}"
                    cf.AssertOp(emit.compare("eq", extents[position], size), message)
