"""Sums of products, in the form that `flowir.analysis.contractions` recognizes."""

from collections.abc import Sequence

from flowir.frontends.ops.dtypes import DType, computed_in, promoted
from flowir.frontends.ops.refusals import Unsupported
from flowir.frontends.ops.sizes import require_equal
from flowir.frontends.ops.tensors import (
    Operand,
    Tensor,
    accumulate,
    broadcast_operand,
    broadcast_shape,
    full,
    whole,
)
from flowir.symbolic.polynomial import Size


def contract(a: Operand, b: Operand, shape: Sequence[Size], dtype: DType | None = None) -> Tensor:
    """The first loops are those of `shape`, and the others are summed over.

    The factors are converted to `dtype`. The result of 16-bit floats is left in f32, so that the
    caller can add to it before it rounds.
    """
    wide = computed_in(dtype or promoted(a[0].dtype, b[0].dtype))
    init = whole(full(shape, 0, wide))
    return accumulate([a, b], [init], lambda x, y, total: total + x.to(wide) * y.to(wide))[0]


def matmul(
    a: Tensor,
    b: Tensor,
    dtype: DType | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Tensor:
    """As `numpy.matmul`, with vectors and broadcasting. The result has `dtype`, if one is given."""
    if not a.rank or not b.rank:
        raise Unsupported("a factor of a matrix product has no axes")
    dtype = dtype or promoted(a.dtype, b.dtype)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    shape, summed = list(batch), len(batch) + (a.rank > 1) + (b.rank > 1)
    factors: list[Operand] = []
    depths = []
    for x, depth_is_last in ((a, not transpose_a), (b, transpose_b)):
        loops: tuple[int | None, ...] = (summed,)
        if x.rank > 1:
            x, access = broadcast_operand(x, [*batch, *x.shape[-2:]])
            free = len(shape)
            loops = (*access[:-2], *((free, summed) if depth_is_last else (summed, free)))
            shape.append(x.shape[loops.index(free)])
        factors.append((x, loops))
        depths.append(x.shape[loops.index(summed)])
    require_equal(depths[0], depths[1], "shapes do not agree in the summed axis of a product")
    return contract(factors[0], factors[1], shape, dtype).to(dtype)
