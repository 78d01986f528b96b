"""Whether a reduction is a sum of products, and which loops are its rows, columns and batch.

The rule follows dataflow, so it serves the body of a linalg op and a kernel's expressions alike.
"""

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic as GenericType
from typing import NamedTuple, TypeVar

from mlir import ir

from flowir.ir import defining_op
from flowir.ir.generics import CASTS, Generic

MAY_QUANTIZE = "flowir.may_quantize"
"""Marks a product with quantized weights, whose other factor may be quantized at run time."""

_PRODUCT_UNDER = {"arith.addf": "arith.mulf", "arith.addi": "arith.muli"}

Scalar = TypeVar("Scalar")
Definition = Callable[[Scalar], tuple[str | None, Sequence[Scalar]]]
"""Gives the name and the operands of the op that computes a scalar."""


def factors_of(step: Scalar, total: Scalar, definition: Definition[Scalar]) -> Sequence[Scalar]:
    """`a` and `b` if `step` is `total + a * b`, and otherwise nothing."""
    addition, terms = definition(step)
    others = [term for term in terms if term != total]
    if addition not in _PRODUCT_UNDER or len(others) != 1:
        return ()
    multiplication, factors = definition(others[0])
    return factors if multiplication == _PRODUCT_UNDER[addition] else ()


@dataclass(frozen=True)
class Factor(GenericType[Scalar]):
    """A factor as `(number - zero) * scale`, where `number` is before it was widened."""

    number: Scalar
    is_unsigned: bool = False
    zero: Scalar | None = None
    scale: Scalar | None = None


def parts_of(factor: Scalar, definition: Definition[Scalar]) -> Factor[Scalar]:
    """Take apart a factor that is a narrow number, or an integer that is being dequantized."""
    name, operands = definition(factor)
    if name in ("arith.extsi", "arith.extui", "arith.extf"):
        return Factor(operands[0], name == "arith.extui")
    if name == "arith.mulf":
        scale, zero = operands[1], None
        name, operands = definition(operands[0])
        if name == "arith.subf":
            zero = operands[1]
            name, operands = definition(operands[0])
        if name in ("arith.sitofp", "arith.uitofp"):
            return Factor(operands[0], name == "arith.uitofp", zero, scale)
    return Factor(factor)


def factor_parts(product: Generic, side: int) -> Factor[ir.Value]:
    """How the body of a product widens one of its inputs."""
    argument = product.arguments[side]
    factors = factors_of(product.yielded[0], product.arguments[2], definition_of)
    parts = [parts_of(factor, definition_of) for factor in factors]
    return next((part for part in parts if part.number == argument), Factor(argument))


def dequantization_of(value: ir.Value) -> Generic | None:
    """The op that defines `value`, if it only scales the integers of its first input."""
    view = Generic.defining(value)
    if view is None or len(view.inits) != 1 or not view.inputs or view.reads(view.input_count):
        return None
    parts, identity = parts_of(view.yielded[0], definition_of), tuple(range(view.loop_count))
    if parts.scale is None or parts.number != view.arguments[0]:
        return None
    is_plain = {*CASTS, "arith.subf", "arith.mulf", "arith.constant"}.issuperset(view.names)
    return view if is_plain and view.loops[0] == view.loops[-1] == identity else None


class Roles(NamedTuple):
    """The loops of `result[batch, m, n] += left[batch, m] * right[batch, n]`."""

    batch: tuple[int, ...]
    m: tuple[int, ...]
    n: tuple[int, ...]


def roles_of(loops: Iterable[int], left: Container[int], right: Container[int]) -> Roles | None:
    """Sort a result's loops by the factors that they index. None if no factor is read twice."""
    batch, m, n = [], [], []
    for loop in loops:
        if loop not in right:
            m.append(loop)
        elif loop in left:
            batch.append(loop)
        else:
            n.append(loop)
    return Roles(tuple(batch), tuple(m), tuple(n)) if m or n else None


def is_sum_of_products(generic: Generic, casts: Collection[str] = CASTS) -> bool:
    """Whether the body adds the product of the two inputs to the init, and does nothing else.

    Each input may go through any of `casts` first.
    """
    if (generic.input_count, len(generic.operands), len(generic.arguments)) != (2, 3, 3):
        return False
    if sum(name not in casts for name in generic.names) != 2:
        return False
    *inputs, total = generic.arguments
    factors = factors_of(generic.yielded[0], total, definition_of)
    return {_before_casts(factor, generic.block) for factor in factors} == set(inputs)


def contraction_roles(generic: Generic) -> Roles | None:
    """The roles of the loops of a matrix product or a convolution. None for any other op."""
    if not (generic.reduced and is_sum_of_products(generic)):
        return None
    return roles_of(generic.parallel, generic.loops_read(0), generic.loops_read(1))


def depthwise_channel(generic: Generic) -> int | None:
    """The channel loop of a convolution in which each channel has a filter of its own."""
    roles = contraction_roles(generic)
    if roles is None or None not in generic.loops[0]:
        return None
    return roles.batch[0] if len(roles.batch) == 1 and not roles.n else None


def definition_of(value: ir.Value) -> tuple[str | None, Sequence[ir.Value]]:
    op = defining_op(value)
    return (None, ()) if op is None else (op.name, list(op.operands))


def _before_casts(value: ir.Value, body: ir.Block) -> ir.Value:
    while (op := defining_op(value)) is not None and op.name in CASTS and op.block == body:
        value = op.operands[0]
    return value
