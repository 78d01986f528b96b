"""Integers that stand for `(integer - zero) * scale`. Scales and zeros broadcast to them."""

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor, Unsupported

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
    """Ties round to even before `zero` is added. `within` is a narrower range than the type's."""

    def element(x: Scalar, scale: Scalar, zero: Scalar | int) -> Scalar:
        quotient = x / scale
        exact = ops.F64 if dtype.bytes > 2 else ops.computed_in(quotient.dtype)
        shifted = ops.round_even(quotient.to(exact)) + zero
        return ops.saturated(ops.clamp(shifted, *within) if within else shifted, dtype)

    return ops.elementwise(element, x, scale, zero)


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
    low, high = ops.reduce(x, None, ops.minimum, 0), ops.reduce(x, None, ops.maximum, 0)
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
