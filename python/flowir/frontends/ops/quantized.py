"""Integers that stand for `(integer - zero) * scale`. Scales and zeros broadcast to them."""

from mlir.dialects import arith

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor, Unsupported
from flowir.frontends.ops.dtypes import ir_type

Zero = Tensor | int


def spread(parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """Scales or zeros for all of `x`, for each index of an axis, or for each block along it."""
    if parameter.count == 1:
        return ops.reshape(parameter, [])
    axis = ops.axis_of(axis, x.rank)
    if block < 0 or parameter.rank != (x.rank if block else 1):
        raise Unsupported("the scales and zero points have the wrong rank")
    if not block:
        return ops.reshape(parameter, ops.replaced([1] * (x.rank - axis), 0, x.shape[axis]))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    blocks = ops.size_ceil_div(x.shape[axis], block)
    repeated = ops.expand(ops.unsqueeze(parameter, axis + 1), [*before, blocks, block, *after])
    return ops.narrow(
        ops.reshape(repeated, [*before, blocks * block, *after]), axis, 0, x.shape[axis]
    )


def quantize(
    x: Tensor,
    scale: Tensor | float,
    zero: Zero,
    dtype: DType,
    within: tuple[int, int] | None = None,
) -> Tensor:
    """`within` is a narrower range than the type's."""
    return ops.elementwise(lambda x, s, z: rounded(x / s, z, dtype, within), x, scale, zero)


def rounded(
    x: Scalar, zero: Scalar | int, dtype: DType, within: tuple[int, int] | None = None
) -> Scalar:
    """The integer for `x`. Ties round to even before `zero` is added, and NaN gives the lowest."""
    exact, wide = (ops.F64, ops.I64) if dtype.bytes > 2 else (ops.computed_in(x.dtype), ops.I32)
    x, (low, high) = x.to(exact), within or ops.limits(dtype)
    offset = ops.scalar(zero, exact)
    x = ops.where(x > low - offset, x, low - offset)
    x = ops.where(x < high - offset, x, high - offset)
    level = Scalar(arith.fptosi(ir_type(wide), ops.round_even(x).wide), wide)
    return level.to(dtype) + ops.scalar(zero, wide).to(dtype)


@ops.pointwise
def centered(x: Scalar, zero: Scalar | int) -> Scalar:
    """`x - zero`, in a type that holds it."""
    wide = ops.computed_in(x.dtype) if x.dtype.kind == "float" else ops.I32
    return x.to(wide) - zero


def dequantize(x: Tensor, scale: Tensor | float, zero: Zero, dtype: DType) -> Tensor:
    def element(x: Scalar, scale: Scalar, zero: Scalar | int) -> Scalar:
        return (centered(x, zero).to(ops.computed_in(dtype)) * scale).to(dtype)

    return ops.elementwise(element, x, scale, zero)


def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Unsigned bytes, and the scale and zero with which they span the values of `x` and 0."""

    def widen(element: Scalar, *ends: Scalar) -> list[Scalar]:
        # The greatest bits without a sign are the most negative float's, or a NaN's.
        return [ops.maximum(ops.bitcast(element.to(ops.F32), end.dtype), end) for end in ends]

    zeros = ops.full([], 1 << 31, ops.U32), ops.full([], 0, ops.I32)
    ends = ops.accumulate([ops.whole(x)], [ops.whole(zero) for zero in zeros], widen)
    low, high = (ops.bitcast(end, ops.F32).to(x.dtype) for end in ends)
    scale = ops.elementwise(lambda a, b: ops.where(ops.equal(a, b), 1, (b - a) / 255), low, high)
    zero = quantize(-low, scale, 0, ops.U8)
    return quantize(x, scale, zero, ops.U8), scale, zero


def integer_matmul(a: Tensor, b: Tensor, a_zero: Zero, b_zero: Zero) -> Tensor:
    """The exact product of the centered factors, in 32 bits."""
    return ops.matmul(centered(a, a_zero), centered(b, b_zero))


def unpacked(x: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` unsigned numbers in each row of bytes. The low bits come first."""
    if bits not in (1, 2, 4, 8) or x.dtype is not ops.U8:
        raise Unsupported("packed numbers must have 1, 2, 4 or 8 bits, and be held in uint8")
    if bits < 8:

        def element(byte: Scalar) -> Scalar:
            return ops.shift_right(byte, (ops.position(x.rank) * bits).to(ops.U8)) & (2**bits - 1)

        parts = ops.compute([*x.shape, 8 // bits], [ops.whole(x)], element)
        x = ops.reshape(parts, [*x.shape[:-1], x.shape[-1] * (8 // bits)])
    return ops.narrow(x, -1, 0, count)
