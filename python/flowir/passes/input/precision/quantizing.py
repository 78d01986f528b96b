"""The ops that turn floats into integers in groups, and back."""

from collections.abc import Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith, math, tensor

from flowir.ir import build
from flowir.ir.slices import dynamic_part, static_part, tensor_type
from flowir.ir.tensor_ops import Operand, empty, empty_like, filled, generic, pointwise, whole
from flowir.kernel.arithmetic import converted

_LARGEST = 127


def weight(number: ir.Value, scale: ir.Value, is_signed: bool = False) -> ir.Value:
    """The f32 that one of `Narrowed.numbers` stands for."""
    single = ir.F32Type.get()
    if is_signed:
        return arith.mulf(arith.sitofp(single, number), converted(scale, single))
    middle = build.constant(1 << (number.type.width - 1), single)
    return arith.mulf(arith.subf(arith.uitofp(single, number), middle), converted(scale, single))


def dequantized_weights(numbers: ir.Value, scales: ir.Value, is_signed: bool = False) -> ir.Value:
    output = empty_like(numbers, ir.F32Type.get())
    return pointwise([whole(numbers), whole(scales)], output, partial(weight, is_signed=is_signed))


def padded(
    value: ir.Value,
    low: Sequence[build.Size],
    high: Sequence[build.Size],
    padding: ir.Value,
    shape: Sequence[int],
) -> ir.Value:
    type = ir.RankedTensorType.get(shape, padding.type)
    amounts = dynamic_part(low), dynamic_part(high), static_part(low), static_part(high)
    op = tensor.PadOp(type, value, *amounts)
    with ir.InsertionPoint(op.regions[0].blocks.append(*[ir.IndexType.get()] * len(shape))):
        tensor.YieldOp(padding)
    return op.result


def in_groups(value: ir.Value, axis: int, size: int) -> ir.Value:
    """`value` with `axis` split in two, the second of which is a group. Zeros fill the last."""
    shape, rank, element = list(value.type.shape), value.type.rank, value.type.element_type
    sizes = build.dims(value)
    if lack := -shape[axis] % size:
        shape[axis] += lack
        high = [lack * (other == axis) for other in range(rank)]
        value = padded(value, [0] * rank, high, build.constant(0, element), shape)
    sizes[axis : axis + 1] = [shape[axis] // size, size]
    axes = [[n, n + 1] if n == axis else [n + (n > axis)] for n in range(rank)]
    type = tensor_type(sizes, element)
    return tensor.expand_shape(type, value, axes, dynamic_part(sizes), static_part(sizes))


def spans(source: Operand, sizes: Sequence[build.Size]) -> list[ir.Value]:
    """For each of `sizes`, the scale with which int8 spans its numbers and 0, and their midpoint.

    The midpoint is a whole number of steps, so that 0 is exact. Numbers that lie mostly on one
    side of zero, as those after a GELU do, gain a bit over a span that is centred on it.
    """
    single, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)

    def widen(element: ir.Value, low: ir.Value, high: ir.Value) -> list[ir.Value]:
        # The greatest bits without a sign are the most negative float's, or a NaN's.
        bits = arith.bitcast(word, converted(element, single))
        return [arith.maxui(bits, low), arith.maxsi(bits, high)]

    def scale_and_middle(low: ir.Value, high: ir.Value, *_: ir.Value) -> list[ir.Value]:
        half = build.constant(0.5, single)
        low, high = (arith.mulf(arith.bitcast(single, bits), half) for bits in (low, high))
        scale = arith.mulf(arith.subf(high, low), build.constant(1 / (_LARGEST - 0.5), single))
        return [scale, _level(arith.divf(arith.addf(high, low), scale))]

    zeros = [whole(filled(empty(sizes, word), bits)) for bits in (-(1 << 31), 0)]
    ends = [whole(end) for end in generic([source], zeros, widen)]
    return generic(ends, [whole(empty(sizes, single))] * 2, scale_and_middle)


def centred(value: ir.Value, axis: int, size: int, is_unsigned: bool) -> tuple[ir.Value, ir.Value]:
    """`requantized` about the midpoint of each group, and what it then lacks in each group."""

    def number(*operands: ir.Value) -> ir.Value:
        level = quantized(*operands)
        return arith.xori(level, build.constant(-128, level.type)) if is_unsigned else level

    def lack(scale: ir.Value, middle: ir.Value) -> ir.Value:
        origin = arith.subf(middle, build.constant(128, middle.type)) if is_unsigned else middle
        return arith.mulf(scale, origin)

    source, sizes = _rows_of_groups(value, axis, size)
    scales, middles = map(whole, spans(source, sizes[:-1]))
    bytes = empty(sizes, ir.IntegerType.get_signless(8))
    numbers = pointwise([source, scales, middles], bytes, number)
    lacking = pointwise([scales, middles], empty_like(scales[0]), lack)
    return _dequantized(numbers, scales[0], is_unsigned), lacking


def requantized(value: ir.Value, axis: int, size: int) -> ir.Value:
    """`value` in f32 after a trip through int8, with `axis` moved to the end and split in groups.

    A group with a NaN or an infinity has that as its scale and zeros as its numbers, so all of its
    elements become NaN.
    """
    source, sizes = _rows_of_groups(value, axis, size)
    scales, bytes = (
        _scales(source, sizes[:-1], _LARGEST),
        empty(sizes, ir.IntegerType.get_signless(8)),
    )
    return _dequantized(pointwise([source, whole(scales)], bytes, quantized), scales)


def unsigned_scales(source: Operand, sizes: Sequence[build.Size]) -> ir.Value:
    """For each of `sizes`, the scale with which `unsigned` bytes span numbers from 0 up."""
    return _scales(source, sizes, 2 * _LARGEST + 1)


def _scales(source: Operand, sizes: Sequence[build.Size], highest: int) -> ir.Value:
    single, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)

    def larger(element: ir.Value, held: ir.Value) -> ir.Value:
        # As integers, magnitudes keep their order, and a NaN is above them all.
        return arith.maxsi(held, arith.bitcast(word, math.absf(converted(element, single))))

    (largest,) = generic([source], [whole(filled(empty(sizes, word), 0))], larger)
    return pointwise(
        [whole(largest)],
        empty(sizes, single),
        lambda bits: arith.mulf(arith.bitcast(single, bits), build.constant(1 / highest, single)),
    )


def _rows_of_groups(value: ir.Value, axis: int, size: int) -> tuple[Operand, list[build.Size]]:
    groups = in_groups(value, axis, size)
    rank = groups.type.rank
    order = [*(n for n in range(rank) if n not in (axis, axis + 1)), axis, axis + 1]
    return (groups, tuple(map(order.index, range(rank)))), [build.dim(groups, n) for n in order]


def unsigned(element: ir.Value, scale: ir.Value) -> ir.Value:
    return quantized(element, scale, highest=2 * _LARGEST + 1)


def quantized(
    element: ir.Value, scale: ir.Value, middle: ir.Value | None = None, highest: int = _LARGEST
) -> ir.Value:
    single, word = ir.F32Type.get(), ir.IntegerType.get_signless(32)
    steps = arith.mulf(converted(element, single), arith.divf(build.constant(1, single), scale))
    level = _level(steps if middle is None else arith.subf(steps, middle), highest)
    return arith.trunci(ir.IntegerType.get_signless(8), arith.fptosi(word, level))


def _level(steps: ir.Value, highest: int = _LARGEST) -> ir.Value:
    """What does not fit comes of a scale that is 0 or not finite, and becomes 0."""
    limit = build.constant(highest + 0.5, steps.type)
    fits = arith.cmpf(arith.CmpFPredicate.OLT, math.absf(steps), limit)
    return math.roundeven(arith.select(fits, steps, build.constant(0, steps.type)))


def _dequantized(numbers: ir.Value, scales: ir.Value, is_unsigned: bool = False) -> ir.Value:
    single, to_float = ir.F32Type.get(), arith.uitofp if is_unsigned else arith.sitofp
    return pointwise(
        [whole(numbers), whole(scales)],
        empty_like(numbers, single),
        lambda number, scale: arith.mulf(to_float(single, number), scale),
    )
