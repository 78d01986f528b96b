"""One row of a reduction, with its accumulators in registers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mlir import ir

from flowir.kernel.analysis import definition, fold_terms, identity
from flowir.kernel.arithmetic import Values, converted, element_of, is_vector, same, widened
from flowir.kernel.expr import Apply, Expr, Load, find
from flowir.kernel.index import Index, Indices, delinearize, loop_index, product
from flowir.kernel.loops import fold_nest
from flowir.kernel.tensors import Reduction
from flowir.targets.cpu.kernels.blocked_sums import fold_in_blocks
from flowir.targets.cpu.kernels.dot_products import short_multiply_add
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.operands import parts, word_type
from flowir.targets.cpu.kernels.vectors import (
    fold_transposing,
    fold_vectors,
    mergeable,
    reduce_lanes,
)

_MOST_UNROLLED = 7


def _accumulate(e: CpuEmitter, combiner: str, term: Expr, held: ir.Value) -> ir.Value:
    def operand(expr: Expr) -> ir.Value:
        return e.spread(e.value_as(expr, element_of(held.type)))

    if combiner == "arith.addf" and isinstance(term, Apply) and term.name == "arith.mulf":
        return e.multiply_add(operand(term.operands[0]), operand(term.operands[1]), held)
    is_words = is_vector(held) and held.type.element_type == word_type() and not e.portable
    if is_words and combiner == "arith.addi" and definition(term)[0] == "arith.muli":
        left, right = term.operands
        if add := short_multiply_add(e.machine, parts(left), parts(right), held.type.shape[0]):
            return add([operand(left)], [operand(right)], [held])[0]
    return same(combiner, operand(term), held)


def reduce_in_order(e: CpuEmitter, stage: Reduction, row: Indices) -> Values:
    """Follow the source's order. In vector code each lane has a row of its own.

    This keeps the exact meaning of any body: an argmax's ties, NaN and signed zeros too.
    """
    combiners = [name for name, _ in fold_terms(stage, row, stage.probe()[1]) or []]
    is_fold = bool(combiners)

    def step(at: Indices, held: Values) -> Values:
        terms = fold_terms(stage, row, at) if is_fold else None
        if terms is not None:
            return [_accumulate(e, name, term, value) for (name, term), value in zip(terms, held)]
        with e.scope(dict(zip(stage.accumulators(row), held))):
            return [e.spread(e.value(expr)) for expr in stage.step(row, at)]

    def innermost(outer: Indices, first: Index, count: Index, held: Values) -> Values:
        return fold_transposing(
            e,
            count,
            held,
            lambda last: stage.step(row, (*outer, first + last)),
            lambda last, carried: step((*outer, first + last), carried),
        )

    if is_fold and e.lane is not None:
        probe = stage.probe()[1]
        e.hoist(stage.step(row, probe), probe)  # LLVM leaves a gather in the loop.
    starts = [e.spread(e.value(start)) for start in stage.starts(row)]
    if is_fold:
        starts = [converted(value, widened(element_of(value.type))) for value in starts]
    values = fold_in_blocks(e, stage.depth, combiners, starts, innermost)
    return [converted(value, result.element) for value, result in zip(values, stage.results)]


def reduce_neighbours(e: CpuEmitter, stage: Reduction, rows: Sequence[Indices]) -> Values:
    """Several rows of a short fold with one result, so that windows load once what they share."""
    *lines, taps = stage.depth
    unrolled = taps.constant if taps.constant and taps.constant <= _MOST_UNROLLED else 1

    def step(at: Indices, held: Values) -> Values:
        for tap in range(unrolled):
            place = (*at[:-1], at[-1] * unrolled + tap)
            terms = [term for row in rows for term in fold_terms(stage, row, place) or []]
            held = [_accumulate(e, *term, value) for term, value in zip(terms, held)]
        return held

    (result,) = stage.results
    starts = [e.spread(e.value_as(stage.starts(row)[0], widened(result.element))) for row in rows]
    values = fold_nest(e, [*lines, taps // unrolled], starts, step)
    return [converted(value, result.element) for value in values]


def contiguous_run(stage: Reduction, row: Indices) -> int:
    """How many inner loops of a fold run over contiguous memory together, or 0."""
    if fold_terms(stage, row, tuple(map(loop_index, stage.depth))) is None:
        return 0
    merged = mergeable(stage.depth, partial(stage.step, row))
    flat = loop_index(product(stage.depth[-merged:]))
    at = (*map(loop_index, stage.depth[:-merged]), *delinearize(flat, stage.depth[-merged:]))
    loads = find(Load, *stage.step(row, at))
    strides = [load.offset.stride(flat.variable) for load in loads if flat.variable]
    return merged if 1 in strides or not loads else 0


def along_memory(stage: Reduction) -> Reduction:
    """`stage`, or the same fold with its contiguous loop last, as an image's channels may be."""
    row, at = stage.probe()
    if len(at) < 2 or fold_terms(stage, row, at) is None or contiguous_run(stage, row):
        return stage
    offsets = [load.offset for load in find(Load, *stage.step(row, at))]
    is_unit = [i.variable and any(x.stride(i.variable) == 1 for x in offsets) for i in at]
    if True not in is_unit:
        return stage
    loop = is_unit.index(True)

    def step(row: Indices, at: Indices, held: Sequence[Expr]) -> Sequence[Expr]:
        return stage.body(row, (*at[:loop], at[-1], *at[loop:-1]), held)

    depth = (*stage.depth[:loop], *stage.depth[loop + 1 :], stage.depth[loop])
    return replace(stage, depth=depth, body=step, packed=())


def reduce_along(
    e: CpuEmitter,
    stage: Reduction,
    row: Indices,
    merged: int,
    visit: Callable[[Sequence[Expr], Indices], None] = lambda terms, at: None,
) -> Values:
    """Give each lane a share of one row of an associative fold. `visit` sees each step's terms."""
    probe = fold_terms(stage, row, tuple(map(loop_index, stage.depth)))
    assert probe is not None
    inner = stage.depth[-merged:]
    count = product(inner)
    width = _accumulator_width(e, count, [term for _, term in probe])

    def step(outer: Indices, flat: Index, held: Values) -> Values:
        at = (*outer, *delinearize(flat, inner))
        terms = fold_terms(stage, row, at)
        assert terms is not None
        visit([term for _, term in terms], at)
        return [_accumulate(e, name, term, value) for (name, term), value in zip(terms, held)]

    identities = [
        e.constant(identity(name, term.type), ir.VectorType.get([width], widened(term.type)))
        for name, term in probe
    ]
    vectors = count.ceildiv(width)

    def innermost(outer: Indices, first: Index, steps: Index, held: Values) -> Values:
        start, length = first * width, count
        if steps != vectors:
            is_even = count % width == 0
            length = steps * width if is_even else e.minimum(count - start, steps * width)
        return fold_vectors(e, length, width, held, lambda at, held: step(outer, start + at, held))

    loops, combiners = [*stage.depth[:-merged], vectors], [name for name, _ in probe]
    shares = fold_in_blocks(e, loops, combiners, identities, innermost)
    return [
        converted(_accumulate(e, name, start, reduce_lanes(value, partial(same, name))), start.type)
        for (name, _), start, value in zip(probe, stage.starts(row), shares)
    ]


def _accumulator_width(e: CpuEmitter, count: Index, terms: Sequence[Expr]) -> int:
    """Several registers hide the latency of the fold, if the row is long enough to fill them."""
    is_double = any(getattr(term.type, "width", 64) == 64 for term in terms)
    registers = 2 if is_double or len(find(Expr, *terms)) > 6 or count.constant is None else 4
    while registers > 1 and count.constant is not None:
        width = registers * e.machine.lanes
        if count.constant % width == 0 or count.constant >= 8 * width:
            break
        registers //= 2
    return registers * e.machine.lanes
