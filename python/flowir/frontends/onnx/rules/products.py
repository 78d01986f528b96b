"""Matrix products and Einsum."""

import re
from collections import Counter

from flowir.frontends import ops
from flowir.frontends.onnx.registry import MICROSOFT, apply, rule
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported

_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")
_Label = str | int
"""A letter, or the place of an axis of the ellipsis, counted from its end."""


@rule("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is not b.dtype:
        raise Unsupported("its inputs must have one type")
    return ops.matmul(a, b)


def _scaled(x: Scalar, factor: float) -> Scalar:
    if factor == 1:
        return x
    return (x if x.dtype.kind == "float" else x.to(ops.F64)) * factor


@rule("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if b.rank != 2:
        raise Unsupported("its second factor must be a matrix")
    wide = ops.computed_in(a.dtype)
    product = ops.matmul(a, b, wide, transpose_a=bool(transA), transpose_b=bool(transB))
    if c is None or beta == 0:
        return _finished(product, alpha, a.dtype)

    def element(x: Scalar, c: Scalar) -> Scalar:
        return (_scaled(x, alpha) + _scaled(c, beta)).to(a.dtype)

    return ops.elementwise(element, product, c)


def _finished(product: Tensor, alpha: float, dtype: ops.DType) -> Tensor:
    if alpha == 1:
        return product.to(dtype)
    return ops.elementwise(lambda x: _scaled(x, alpha).to(dtype), product)


@rule("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    product = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given: dict = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return apply(activation, product, **given)


@rule("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    left = ops.move_axis(a, 0, -2) if transBatchA else a
    right = ops.move_axis(b, 0, -2) if transBatchB else b
    wide = ops.computed_in(a.dtype)
    product = ops.matmul(left, right, wide, transpose_a=bool(transA), transpose_b=bool(transB))
    return _finished(product, alpha, a.dtype)


def _labels(term: str, rank: int | None, widest: int = 0) -> list[_Label]:
    if not (match := _TERM.fullmatch(term)):
        raise Unsupported(f"'{term}' is not a term of an equation")
    before, dots, after = match.groups()
    count = widest if rank is None else rank - len(before + after)
    if count < 0 or (count and not dots and rank is not None):
        raise Unsupported(f"the term '{term}' does not fit a tensor of rank {rank}")
    return [*before, *(range(-count, 0) if dots else ()), *after]


@rule("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(left.split(",")) != len(tensors):
        raise Unsupported(f"the equation '{equation}' does not have {len(tensors)} terms")
    terms = [_labels(term, x.rank) for term, x in zip(left.split(","), tensors)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        once = [label for label in counts if isinstance(label, str) and counts[label] == 1]
        right = "..." + "".join(sorted(once))
    result = _labels(right, None, sum(isinstance(label, int) for label in counts))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise Unsupported(f"the result of '{equation}' repeats a label or has a new one")

    sizes: dict[_Label, Size] = {}
    for x, term in zip(tensors, terms):
        for label, size in zip(term, x.shape):
            (sizes[label],) = ops.broadcast_shape([sizes.get(label, 1)], [size])
    total, labels = tensors[0], terms[0]
    steps = list(zip(tensors[1:], terms[1:])) or [(ops.full([], 1, total.dtype), [])]
    for number, (x, term) in enumerate(steps, 2):
        needed = {*result, *(label for later in terms[number:] for label in later)}
        present = list(dict.fromkeys([*labels, *term]))
        kept = result if number >= len(terms) else [label for label in present if label in needed]
        loops = kept + [label for label in present if label not in kept]
        a, b = (_operand(*each, loops, sizes) for each in ((total, labels), (x, term)))
        total, labels = ops.contract(a, b, [sizes[label] for label in kept]), kept
    return total.to(tensors[0].dtype)


def _operand(
    x: Tensor, term: list[_Label], loops: list[_Label], sizes: dict[_Label, Size]
) -> ops.Operand:
    return ops.expand(x, [sizes[label] for label in term]), tuple(map(loops.index, term))
