"""Sums of products as a library takes them: batched, transposed, broadcast, and with a bias."""

from dataclasses import dataclass, field, replace

import numpy as np
from mlir import ir

from flowir.analysis.contractions import is_sum_of_products
from flowir.ir import defining_op
from flowir.ir.generics import Generic, uniform_value
from flowir.ir.values import is_tensor
from flowir.support.dtypes import numpy_dtype


@dataclass(frozen=True)
class Operand:
    tensor: ir.Value
    loops: tuple[int | None, ...]
    """For each dimension, the loop of the product that indexes it, or None for the index 0."""
    absorbed: tuple[ir.Operation, ...] = ()
    """The transposes and broadcasts between this tensor and the op that reads it."""

    @property
    def innermost(self) -> int | None:
        """The loop that steps through adjacent elements."""
        sized = zip(self.loops, self.tensor.type.shape, strict=True)
        return next((loop for loop, size in reversed(list(sized)) if size != 1), None)


@dataclass(frozen=True)
class Product:
    """`result[batch, m, n] = bias + sum over k of left[batch, m, k] * right[batch, k, n]`.

    `n` is the result's innermost loop, and one of a factor's two loops is its innermost. A vector
    has None for `m`. A factor may lack batch loops, and the bias any loop.
    """

    contraction: Generic = field(repr=False)
    left: Operand
    right: Operand
    result: Operand
    bias: Operand | None
    m: int | None
    n: int
    k: int
    batch: tuple[int, ...]

    @property
    def ops(self) -> list[ir.Operation]:
        """Every op that the product stands for."""
        parts = [self.left, self.right, self.bias, self.result]
        absorbed = [op for part in parts if part for op in part.absorbed]
        return list(dict.fromkeys([self.contraction.op, *absorbed]))

    @property
    def dtype(self) -> np.dtype:
        return numpy_dtype(self.result.tensor.type.element_type)

    @property
    def is_plain(self) -> bool:
        """Whether it is one op that computes `left @ right` from its two inputs, in that order."""
        view, n, k = self.contraction, self.n, self.k
        if self.bias is not None or self.ops != [view.op] or len(view.loops[2]) < 2:
            return False
        *batch, rows, _ = view.loops[2]
        return view.accesses == [(*batch, rows, k), (*batch, k, n), (*batch, rows, n)]


def find_product(op: ir.Operation) -> Product | None:
    """The floating-point product that ends in `op`: a contraction, or the add of a bias to one."""
    view = Generic.of(op)
    if view is None or len(view.inputs) != 2 or len(view.inits) != 1:
        return None
    if not all(map(is_tensor, view.inputs)) or view.spanned(2) is None:
        return None
    element, *others = {value.type.element_type for value in view.operands}
    if others or not isinstance(element, ir.FloatType):
        return None
    return _contraction(view) or _with_bias(view, 0) or _with_bias(view, 1)


def _is_only_used_once(value: ir.Value) -> bool:
    return len(list(value.uses)) == 1


def _sources(tensor: ir.Value, loops: tuple[int | None, ...]) -> list[Operand]:
    """The operand itself, and then what it is a transpose or a broadcast of, and so on."""
    found = [Operand(tensor, loops)]
    while _is_only_used_once(tensor) and (copy := Generic.of(defining_op(tensor))):
        source = copy.moved
        if source is None or not is_tensor(source):
            break
        renamed = dict(zip(copy.loops[copy.input_count], loops, strict=True)) | {None: None}
        loops = tuple(renamed.get(loop) for loop in copy.loops[copy.operands.index(source)])
        tensor = source
        found.append(Operand(tensor, loops, (*found[-1].absorbed, copy.op)))
    return found


def _contraction(view: Generic) -> Product | None:
    if not is_sum_of_products(view, casts=()):
        return None
    result = Operand(view.op.result, view.loops[2])
    # A loop that runs once still serves where no other does.
    reduced = [loop for loop in view.reductions if view.varies(loop)] or view.reductions
    kept = [loop for loop in view.loops[2] if view.varies(loop)]
    n = result.innermost
    if len(reduced) != 1 or n is None or (n in view.loops[0]) == (n in view.loops[1]):
        return None
    k, order = reduced[0], (0, 1) if n in view.loops[1] else (1, 0)
    rows = [
        loop for loop in kept if loop in view.loops[order[0]] and loop not in view.loops[order[1]]
    ]
    m = rows[-1] if rows else None
    left, right = (
        _factor(view, number, [loop for loop in (own, k) if view.varies(loop)])
        for number, own in zip(order, (m, n), strict=True)
    )
    if left is None or right is None or k not in view.loops[0] or k not in view.loops[1]:
        return None
    init = view.inits[0]
    bias = None if uniform_value(init) == 0 else _sources(init, view.loops[2])[-1]
    batch = tuple(loop for loop in kept if loop is not None and loop not in (m, n))
    return Product(view, left, right, result, bias, m, n, k, batch)


def _factor(view: Generic, number: int, own: list[int | None]) -> Operand | None:
    """The farthest source of a factor in which the loops `own` still form a matrix."""
    for operand in reversed(_sources(view.inputs[number], view.loops[number])):
        is_matrix = all(operand.loops.count(loop) == 1 for loop in own)
        if is_matrix and (len(own) < 2 or operand.innermost in own):
            return operand if uniform_value(operand.tensor) is None else None
    return None


def _with_bias(add: Generic, number: int) -> Product | None:
    body, term = add.body, add.inputs[number]
    if add.names != ["arith.addf"] or set(body[0].operands) != set(add.arguments[:2]):
        return None
    if add.yielded != list(body[0].results) or not add.overwrites(2):
        return None
    same_elements = term.type == add.op.result.type and all(
        ours == theirs or size == 1
        for ours, theirs, size in zip(add.loops[number], add.loops[2], term.type.shape, strict=True)
    )
    source = defining_op(term)
    if source is None or not same_elements or not _is_only_used_once(term):
        return None
    view = Generic.of(source)
    inner = find_product(source) if view is not None and view.reductions else None
    if inner is None or inner.bias is not None:
        return None
    renamed = dict(zip(add.loops[2], inner.result.loops, strict=True)) | {None: None}
    loops = tuple(renamed.get(loop) for loop in add.loops[1 - number])
    result = Operand(add.op.result, inner.result.loops, (add.op,))
    return replace(inner, result=result, bias=_sources(add.inputs[1 - number], loops)[-1])
