"""Gaussian elimination."""

import math

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported


def determinant(x: Tensor) -> Tensor:
    """With partial pivoting, on all matrices at once."""
    if x.rank < 2:
        raise Unsupported("it needs at least two axes")
    *batch, size, _ = x.shape
    ops.require_equal(size, x.shape[-1], "the matrices must be square")
    wide, count = ops.computed_in(x.dtype), math.prod(batch)

    def eliminate(step: Size, carried: list[Tensor]) -> list[Tensor]:
        rows, product = carried
        heights = ops.generate(
            [count, size], lambda n, i: ops.where(i < step, -1, ops.absolute(rows.at(n, i, step)))
        )
        _, best = ops.arg_extreme(heights, 1, largest=True)

        def reduced(n: Scalar, i: Scalar, j: Scalar) -> Scalar:
            source = ops.where(ops.equal(i, best.at(n)), step, i)
            pivot = rows.at(n, best.at(n), step)
            ratio = ops.where(ops.equal(pivot, 0), 0, rows.at(n, source, step) / pivot)
            return rows.at(n, source, j) - ratio * rows.at(n, best.at(n), j)

        def multiplied(n: Scalar) -> Scalar:
            value = product.at(n) * rows.at(n, best.at(n), step)
            return ops.where(ops.equal(best.at(n), step), value, -value)

        return [ops.generate(rows.shape, reduced), ops.generate([count], multiplied)]

    initial = [ops.reshape(x, [count, size, size]).to(wide), ops.full([count], 1, wide)]
    return ops.reshape(ops.for_loop(size, eliminate, initial)[1], batch).to(x.dtype)
