"""Matrix products."""

from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Tensor
from flowir.frontends.ops.elimination import determinant
from flowir.frontends.torch.registry import aten, result_dtype, rule


@rule(aten.mm, aten.bmm, aten.mv, aten.dot, aten.vdot, aten.matmul, aten._int_mm)
def matmul(a: Tensor, b: Tensor, out_dtype: DType | None = None) -> Tensor:
    if a.rank > 2 and b.rank == 2:
        return ops.reshape(matmul(_as_matrix(a), b), [*a.shape[:-1], b.shape[1]])
    return ops.matmul(a, b, result_dtype())


def _as_matrix(x: Tensor) -> Tensor:
    return ops.reshape(x, [ops.reduced_count(x, range(x.rank - 1)), x.shape[-1]])


@rule(aten.linear)
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    dtype = result_dtype()
    y = ops.matmul(_as_matrix(x), weight, ops.computed_in(dtype), transpose_b=True)
    y = ops.reshape(y, [*x.shape[:-1], *weight.shape[:-1]])
    return y if bias is None else ops.elementwise(lambda y, bias: (y + bias).to(dtype), y, bias)


def _added(addend: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With `beta` at 0, a NaN in `addend` does not count."""
    dtype = result_dtype()

    def scaled(x: Scalar, factor: Any) -> Scalar:
        return x if factor == 1 else x * ops.scalar(factor, product.dtype)

    if beta == 0:
        return ops.elementwise(lambda y: scaled(y, alpha).to(dtype), product)
    return ops.elementwise(
        lambda y, x: (scaled(y, alpha) + scaled(x, beta)).to(dtype), product, addend
    )


@rule(aten.addmm.default, aten.addmv, aten.baddbmm.default)
def addmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return _added(addend, ops.matmul(a, b, ops.computed_in(result_dtype())), beta, alpha)


@rule(aten.addbmm)
def addbmm(addend: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = ops.contract((a, (2, 0, 3)), (b, (2, 3, 1)), [a.shape[1], b.shape[2]])
    return _added(addend, product, beta, alpha)


@rule(aten._grouped_mm)
def grouped_mm(
    a: Tensor, b: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: Any
) -> Tensor:
    """Mixture of experts: the rows of `a` up to each of `ends` meet one matrix of `b`."""
    if bias is not None or b.rank != 3 or (a.rank == 2) == (ends is None):
        raise ops.Unsupported("only the rows of the left factor may be grouped, with no bias")
    if ends is None:
        return ops.matmul(a, b, result_dtype())
    bounds = ops.pad(ends.to(ops.I64), [1], [0])

    def group(number: ops.Size, carried: list[Tensor]) -> list[Tensor]:
        start, stop = (ops.as_size(bounds.at(number + step)) for step in (0, 1))
        ops.require_at_most(start, stop, "the ends of the groups must not decrease")
        rows = ops.narrow(a, 0, start, stop - start)
        part = ops.matmul(rows, ops.select(b, 0, number), result_dtype())
        return [ops.insert_slice(carried[0], part, [start, 0])]

    zeros = ops.full([a.shape[0], b.shape[2]], 0, result_dtype())
    return ops.for_loop(b.shape[0], group, [zeros])[0]


rule(aten.linalg_det, aten.det)(determinant)


@rule("transformers::grouped_mm_fallback")
def experts_of_transformers(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    return grouped_mm(a, b, ends, None, None)
