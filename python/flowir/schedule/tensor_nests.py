"""Puts a loop nest on tensors into memrefs, and leaves the code around it on tensors."""

from mlir import ir
from mlir.dialects import memref, scf

from flowir.errors import CompileError
from flowir.ir import (
    ancestors,
    defining_op,
    erase,
    error_at,
    has_uses,
    is_pure,
    replace,
    run_pipeline,
    terminator,
    users,
    walk,
)
from flowir.ir.diagnostics import diagnostic_of
from flowir.ir.queries import used_values
from flowir.ir.values import is_buffer
from flowir.schedule.analysis.names import name_of, named
from flowir.schedule.analysis.structure import at_end, body_of, move_to_end, statements, variable_of
from flowir.schedule.blocks import MARK
from flowir.schedule.isolation import transform_alone

_BUFFERIZE = "one-shot-bufferize{unknown-type-conversion=identity-layout-map}"
_BORDERS = ("bufferization.to_buffer", "bufferization.to_tensor")


def uses_tensors(op: ir.Operation) -> bool:
    """Whether `op` computes on tensors. The ops that turn them into buffers do not count."""
    return any(
        isinstance(value.type, ir.RankedTensorType | ir.UnrankedTensorType)
        for inner in (op, *walk(op))
        if inner.name not in _BORDERS
        for value in (*inner.operands, *inner.results)
    )


def bufferize_nest(marked: ir.Operation) -> None:
    """Bufferize `marked` with as many of the loops around it as can work in place."""
    candidates = [marked]
    for parent in ancestors(marked):
        if parent.name not in ("scf.for", "scf.if"):
            break
        if parent.name == "scf.for":
            candidates.append(parent)
    for nest in reversed(candidates):
        try:
            return _bufferize(nest)
        except CompileError as error:
            if nest == marked:
                location, cause = diagnostic_of(error)
                prefix = f"block {marked.attributes[MARK]} must update its tensors in place"
                raise error_at(location or marked, f"{prefix}: {cause}") from None


def _bufferize(nest: ir.Operation) -> None:
    # A tensor constant inside would become a global of the module that is thrown away.
    for constant in walk(nest, "arith.constant"):
        if isinstance(constant.result.type, ir.RankedTensorType):
            constant.move_before(nest)
    producers = _initializers(used_values(nest))
    # Bufferization makes the loops anew, one for one, and their variables lose their names.
    places = [variable_of(loop).location for loop in _loops([nest])]
    ops = transform_alone(nest, _to_buffers, producers)
    if len(loops := _loops(ops)) == len(places):
        for loop, place in zip(loops, places, strict=True):
            variable_of(loop).set_location(place)
    _name_buffers(ops)
    for producer in reversed(producers):
        if not any(map(has_uses, producer.results)):
            erase(producer)


def _loops(ops: list[ir.Operation]) -> list[ir.Operation]:
    return [inner for op in ops for inner in (op, *walk(op)) if inner.name == "scf.for"]


def _name_buffers(ops: list[ir.Operation]) -> None:
    """A new buffer takes the name of the argument that it starts as, or else is `out`."""
    copied = {op.operands[1]: name_of(op.operands[0]) for op in ops if op.name == "memref.copy"}
    for number, op in enumerate(op for op in ops if op.name == "memref.alloc"):
        name = copied.get(op.result, "")
        op.location = named(name if name.isidentifier() else f"out{number or ''}", op.location)


def _initializers(values: list[ir.Value]) -> list[ir.Operation]:
    """The empty and filled tensors among `values`: making those in place saves copying them."""
    found: list[ir.Operation] = []
    for op in filter(None, map(defining_op, values)):
        if op.name in ("tensor.empty", "linalg.fill") and MARK not in op.attributes:
            found += [*_initializers(list(op.operands)), op]
    return list(dict.fromkeys(found))


def _to_buffers(module: ir.Operation) -> None:
    run_pipeline(module, [_BUFFERIZE])
    # Upstream's canonicalizer does this too, but also removes loops with one iteration.
    for op in reversed(walk(module, ("scf.for", "scf.if"))):
        if op.name == "scf.for":
            _drop_carried_buffers(op)
        else:
            _forward_common_results(op)
    run_pipeline(module, ["cse"])
    for op in walk(module, ("memref.copy", *_BORDERS)):
        if op.name == "memref.copy" and op.operands[0] == op.operands[1]:
            erase(op)
        elif op.name == "bufferization.to_buffer":
            op.attributes["read_only"] = ir.UnitAttr.get()
        elif op.name == "bufferization.to_tensor":
            op.attributes["restrict"] = op.attributes["writable"] = ir.UnitAttr.get()
    run_pipeline(module, ["cse"])
    for allocation in walk(module, "memref.alloc"):
        if not _escapes(allocation.result):
            with at_end(allocation.block):
                memref.DeallocOp(allocation.result)
    for op in walk(module, "func.func"):
        for block in op.regions[0].blocks:
            if left := next(filter(uses_tensors, statements(block)), None):
                raise _not_bufferized(left)


def _not_bufferized(op: ir.Operation) -> CompileError:
    from_inside = [inner for inner in (op, *walk(op)) if uses_tensors(inner)][-1]
    return error_at(from_inside, f"'{from_inside.name}' has no form on buffers")


def _escapes(buffer: ir.Value) -> bool:
    """Whether a buffer or a view of it leaves its block, or is freed already."""
    for user in users(buffer):
        if user.name in ("scf.yield", "scf.for", "memref.dealloc", "bufferization.to_tensor"):
            return True
        if is_pure(user) and any(is_buffer(view) and _escapes(view) for view in user.results):
            return True
    return False


def _drop_carried_buffers(loop: ir.Operation) -> None:
    body, initial = body_of(loop), list(loop.operands)[3:]
    carried, yielded = list(body.arguments)[1:], list(terminator(body).operands)
    kept = [n for n in range(len(carried)) if carried[n] != yielded[n]]
    if len(kept) == len(carried):
        return
    with ir.InsertionPoint(loop), loop.location:
        new = scf.ForOp(*list(loop.operands)[:3], [initial[n] for n in kept])
        with ir.InsertionPoint(new.body):
            scf.YieldOp([yielded[n] for n in kept])
    for key in loop.attributes:
        new.attributes[key] = loop.attributes[key]
    move_to_end(statements(body), new.body)
    body.arguments[0].replace_all_uses_with(new.induction_variable)
    inside = dict(zip(kept, new.inner_iter_args, strict=True))
    after = dict(zip(kept, new.results, strict=True))
    for number, argument in enumerate(carried):
        argument.replace_all_uses_with(inside.get(number, initial[number]))
    replace(loop, [after.get(number, value) for number, value in enumerate(initial)])


def _forward_common_results(branch: ir.Operation) -> None:
    if not len(branch.results):
        return
    blocks = [region.blocks[0] for region in branch.regions]
    first, second = (list(terminator(block).operands) for block in blocks)
    if first != second:
        return
    with ir.InsertionPoint(branch), branch.location:
        new = scf.IfOp(branch.operands[0], has_else=True)
        for old, block in zip(blocks, (new.then_block, new.else_block), strict=True):
            scf.YieldOp([], ip=ir.InsertionPoint(block))
            move_to_end(statements(old), block)
    replace(branch, first)
