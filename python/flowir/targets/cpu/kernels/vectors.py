"""Loops over vectors, and the shuffles between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mlir import ir
from mlir.dialects import vector

from flowir.kernel.arithmetic import Values, same
from flowir.kernel.expr import Checked, Expr, Guarded, Load, Position, find
from flowir.kernel.index import Index, Indices, Var, delinearize, loop_index, product
from flowir.kernel.loops import branch, fold, loop
from flowir.targets.cpu.kernels.emitter import CpuEmitter

# A transposed block repeats its body once for each lane.
_LARGEST_TRANSPOSED_BODY = 24


def for_vectors(
    e: CpuEmitter, count: Index, width: int, body: Callable[[Index], None], masks: bool = False
) -> None:
    """Call `body` with an index that covers `count` elements, `width` at a time."""
    if count // width != 0:
        with loop(e, count // width) as step, e.lanes(width) as lane:
            body(step * width + lane)
    for_remainder(e, count, width, body, masks)


def for_remainder(
    e: CpuEmitter, count: Index, width: int, body: Callable[[Index], None], masks: bool = False
) -> None:
    """Cover what whole vectors leave of `count`: with a narrower vector if it is static.

    If its width is no power of two, LLVM takes it apart wherever it crosses a loop or a branch.
    So a body that has those should ask for `masks` on a wider one.
    """
    rest = count % width

    def partial() -> None:
        lanes = rest.constant or width
        with e.lanes(1 << (lanes - 1).bit_length() if masks else lanes, rest) as lane:
            body(count - rest + lane)

    if rest.constant is None:
        branch(e, e.compare("ne", rest, 0), partial)
    elif rest.constant > 2 * e.machine.lanes and rest.constant.bit_count() > 1:
        # LLVM is slow with a long vector whose width is no power of two.
        piece = 1 << (rest.constant.bit_length() - 1)
        with e.lanes(piece) as lane:
            body(count - rest + lane)
        for_remainder(e, count, piece, body, masks)
    elif rest == 1:
        with e.scope():
            body(count - 1)
    elif rest != 0:
        partial()


def fold_vectors(
    e: CpuEmitter,
    count: Index,
    width: int,
    initial: Values,
    body: Callable[[Index, Values], Values],
) -> Values:
    """Carry vectors over `count` elements. Lanes past the end keep what they held."""
    rest = count % width

    def whole(step: Index, held: Values) -> Values:
        with e.lanes(width) as lane:
            return body(step * width + lane, held)

    def partial() -> Values:
        with e.lanes(width, rest) as lane:
            pairs = zip(body(count - rest + lane, held), held)
            return [
                e.apply("arith.select", old.type.element_type, [e.mask, new, old])
                for new, old in pairs
            ]

    held = fold(e, count // width, initial, whole)
    if rest.constant is not None:
        return held if rest == 0 else partial()
    return branch(e, e.compare("ne", rest, 0), partial, lambda: held, [v.type for v in held])


def reduce_lanes(value: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
    """Combine the lanes of a vector, whose width is a power of two, as a tree."""
    width = value.type.shape[0]
    while width > 2:
        width //= 2
        halves = (vector.shuffle(value, value, list(range(at, at + width))) for at in (0, width))
        value = combine(*halves)
    return combine(*(vector.extract(value, [], [lane]) for lane in range(2)))


def transpose(rows: Values) -> list[ir.Value]:
    """Transpose a square of vectors by exchanging blocks of half the size at each level."""
    vectors, width = list(rows), len(rows)
    block = width // 2
    while block:
        for row in range(width):
            if not row & block:
                pair = _exchanged(vectors[row], vectors[row + block], block)
                vectors[row], vectors[row + block] = pair
        block //= 2
    return vectors


def interleave(vectors: Values) -> ir.Value:
    """The first lanes of two to four vectors, then their second lanes, and so on."""
    (width,), padded = vectors[0].type.shape, [*vectors, *vectors]
    halves = [vector.shuffle(*padded[at : at + 2], list(range(2 * width))) for at in (0, 2)]
    return vector.shuffle(
        *halves, [n * width + lane for lane in range(width) for n in range(len(vectors))]
    )


def sum_each(rows: Values) -> ir.Value:
    """The vector of the sums of a square of float vectors: a transpose that adds as it goes."""
    while len(rows) > 1:
        block = len(rows) // 2
        rows = [same("arith.addf", *_exchanged(*pair, block)) for pair in zip(rows, rows[block:])]
    return rows[0]


def _exchanged(first: ir.Value, second: ir.Value, block: int) -> Values:
    (width,) = first.type.shape
    low = [lane if not lane & block else width + lane - block for lane in range(width)]
    return [vector.shuffle(first, second, [at + shift for at in low]) for shift in (0, block)]


def crosswise_loads(exprs: Sequence[Expr], lane: Var, step: Var) -> list[Load]:
    """The loads that are contiguous along `step`, and not along `lane`."""
    if len(find(Expr, *exprs)) > _LARGEST_TRANSPOSED_BODY:
        return []
    return [
        load
        for load in find(Load, *exprs, skip=(Guarded, Checked))
        if load.offset.stride(step) == 1
        and load.offset.stride(lane) not in (0, 1)
        and find(Load, load) == [load]
        and load.type != ir.IntegerType.get_signless(1)
    ]


def fold_transposing(
    e: CpuEmitter,
    count: Index,
    initial: Values,
    exprs_at: Callable[[Index], Sequence[Expr]],
    body: Callable[[Index, Values], Values],
) -> Values:
    """A scalar loop in vector code. Loads that run along the loop come in transposed blocks."""
    lane, width, step = e.lane, e.width, Var(count)
    is_square = e.mask is None and width == e.machine.lanes and count // width != 0
    loads = crosswise_loads(exprs_at(Index.of(step)), lane, step) if lane and is_square else []
    if lane is None or not loads:
        return fold(e, count, initial, body)

    def block(number: Index, held: Values) -> Values:
        first = number * width
        for load in loads:
            along = {step: first + Index.of(lane)}
            offsets = (load.offset.substitute({lane: Index.of(row)}) for row in range(width))
            columns = transpose([e.load(load.tensor, at.substitute(along)) for at in offsets])
            for column, value in enumerate(columns):
                e.known[Load(load.tensor, load.offset.substitute({step: first + column}))] = value
        for column in range(width):
            held = body(first + column, held)
        return held

    held = fold(e, count // width, initial, block)
    rest = count % width
    return fold(e, rest, held, lambda last, carried: body(count - rest + last, carried))


def is_regular(exprs: Sequence[Expr], variable: Var | None) -> bool:
    """Whether every index in `exprs` advances evenly with `variable`."""
    nodes = [node for node in find(Expr, *exprs) if isinstance(node, (Load, Guarded, Position))]
    indices = [index for node in nodes for index in node.indices]
    return variable is None or all(index.stride(variable) is not None for index in indices)


def mergeable(shape: Sequence[Index], exprs_at: Callable[[Indices], Sequence[Expr]]) -> int:
    """How many trailing loops of a nest can run as one, without any index needing a division."""
    merged = min(1, len(shape))
    while merged < len(shape):
        outer, inner = shape[: -merged - 1], shape[-merged - 1 :]
        flat = loop_index(product(inner))
        exprs = exprs_at((*map(loop_index, outer), *delinearize(flat, inner)))
        if sum(extent != 1 for extent in inner) > 1 and not is_regular(exprs, flat.variable):
            break
        merged += 1
    return merged
