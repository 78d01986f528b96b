"""Recognize argmax, argmin and their kin, keeping the source's own comparison."""

from mlir import ir
from mlir.dialects import arith

from flowir.dialects import linalg_ext
from flowir.ir import NoMatch, Rewrite, build, clone, defining_op, has_uses, is_pure, pattern, users
from flowir.ir.generics import Generic
from flowir.passes.input.idioms.matching import operands_of


@pattern("linalg.generic")
def raise_arg_compare(op: ir.OpView) -> Rewrite:
    """A reduction to a value and to `select(wins, position, index)`, whose index is used."""
    if len(op.results) != 2 or len(op.operands) != 3:
        return NoMatch("it does not have one input and two results")
    generic = Generic(op)
    loops = generic.accesses[0]
    if loops is None or not generic.maps[0].is_permutation or len(generic.reductions) != 1:
        return NoMatch("it does not reduce one dimension of its input")
    (reduced,) = generic.reductions
    row = tuple(loop for loop in loops if loop != reduced)
    if generic.accesses[1:] != [row, row] or not is_pure(op):
        return NoMatch("the results are not the input without that dimension, or it asserts")
    for index in (1, 0):
        update = _index_update(generic, index)
        if update is not None and has_uses(op.results[index]):
            return _raised(generic, index, loops.index(reduced), *update)
    return NoMatch("no result that is used is a position")


def _index_update(generic: Generic, index: int) -> tuple[ir.Value, bool] | None:
    """The condition that selects the position, and whether it is negated."""
    current, yielded = generic.arguments[1 + index], generic.yielded[index]
    operands = operands_of(yielded, "arith.select")
    if operands is None or users(current) != [defining_op(yielded)] or current not in operands[1:]:
        return None
    negated = operands[1] == current
    position = operands[1 + negated]
    position = (operands_of(position, "arith.index_cast") or [position])[0]
    counter = defining_op(position)
    if counter is None or counter.name != "linalg.index":
        return None
    is_reduced = [counter.attributes["dim"].value] == generic.reductions
    return (operands[0], negated) if is_reduced else None


def _raised(generic: Generic, index: int, axis: int, condition: ir.Value, negated: bool) -> Rewrite:
    candidate, best = generic.arguments[0], generic.arguments[2 - index]
    needed = {generic.yielded[1 - index], condition}
    ops: list[ir.Operation] = []
    for op in reversed(generic.body):
        if needed.intersection(op.results):
            ops.insert(0, op)
            needed.update(op.operands)
    if generic.arguments[1 + index] in needed or candidate.type != best.type:
        return NoMatch("the comparison reads the index, or converts its input")
    if any(not op.name.startswith(("arith.", "math.")) for op in ops):
        return NoMatch("the comparison depends on more than the two values")

    def body(*arguments: ir.Value) -> list[ir.Value]:
        mapping = dict(zip((candidate, best), arguments, strict=True))
        for op in ops:
            clone(op, mapping)
        value, wins = (mapping.get(v, v) for v in (generic.yielded[1 - index], condition))
        return [value, arith.xori(wins, build.constant(1, wins.type)) if negated else wins]

    with_value = has_uses(generic.op.results[1 - index])
    inits = generic.inits[1 - index], generic.inits[index]
    position, *value = linalg_ext.arg_compare(generic.inputs[0], *inits, axis, body, with_value)
    results = [position, value[0] if value else None]
    return results if index == 0 else results[::-1]
