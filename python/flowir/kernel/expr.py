"""Scalar expressions: what one element of a tensor is, at symbolic indices.

Expressions are interned, so equal ones are the same object and are emitted once.
"""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from mlir import ir

from flowir.kernel.index import Data, Index, Indices, Quotient, Var, linearize, loop_index, product

_serials = itertools.count()


class _Table(threading.local):
    def __init__(self) -> None:
        self.nodes: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()


_interned = _Table()


def forget_expressions() -> None:
    """Start afresh: MLIR types compare by address, and a finished context's are used again."""
    _interned.nodes.clear()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        node = _interned.nodes.get(key)
        if node is None:
            node = _interned.nodes[key] = super().__call__(*fields)
        return node


class Expr(metaclass=_Interned):
    def __init__(
        self, type: ir.Type, operands: tuple[Expr, ...] = (), indices: Indices = ()
    ) -> None:
        self.type = type
        self.operands = operands
        self.indices = indices
        self.serial = next(_serials)
        self.variables: frozenset[Var] = frozenset().union(
            *(operand.variables for operand in operands), *(index.variables for index in indices)
        )


class Tensor:
    """A function from indices to expressions, some of which name a tensor in turn."""

    def __init__(self, shape: Sequence[Index], element: ir.Type) -> None:
        self.shape = tuple(shape)
        self.element = element

    @property
    def size(self) -> Index:
        return product(self.shape)

    def at(self, indices: Indices) -> Expr:
        raise NotImplementedError

    def offset(self, indices: Sequence[Index]) -> Index:
        return linearize(indices, self.shape)

    def probe(self) -> Indices:
        """New variables that run over the whole tensor."""
        return tuple(map(loop_index, self.shape))


class Apply(Expr):
    """An `arith` or `math` op with one result."""

    def __init__(
        self,
        name: str,
        type: ir.Type,
        operands: tuple[Expr, ...],
        attributes: tuple[tuple[str, ir.Attribute], ...] = (),
    ) -> None:
        super().__init__(type, operands)
        self.name = name
        self.attributes = dict(attributes)


class Constant(Expr):
    def __init__(self, attribute: ir.Attribute) -> None:
        super().__init__(attribute.type)
        self.attribute = attribute

    @property
    def number(self) -> float | int:
        return self.attribute.maybe_downcast().value  # type: ignore[no-any-return]


class Scalar(Expr):
    """A scalar argument of the kernel."""

    def __init__(self, number: int, type: ir.Type) -> None:
        super().__init__(type)
        self.number = number


class Position(Expr):
    """An index as a value."""

    def __init__(self, index: Index, type: ir.Type) -> None:
        super().__init__(type, indices=(index,))
        self.index = index


class Load(Expr):
    """An element of a tensor in memory, by its row-major offset."""

    def __init__(self, tensor: Tensor, offset: Index) -> None:
        super().__init__(tensor.element, indices=(offset,))
        self.tensor = tensor
        self.offset = offset


class Element(Expr):
    """An element of a stage's result, or a costly `value` that a generator may choose to keep."""

    def __init__(self, tensor: Tensor, indices: Indices, value: Expr | None = None) -> None:
        super().__init__(tensor.element, () if value is None else (value,), indices)
        self.tensor = tensor


class Accumulator(Expr):
    """What a reduction holds so far for the element of `tensor` at the parallel loops `row`."""

    def __init__(self, tensor: Tensor, row: Indices) -> None:
        super().__init__(tensor.element, indices=row)
        self.tensor = tensor


class Guarded(Expr):
    """`inside` where every margin is at least zero, else `outside`. Only one is evaluated."""

    def __init__(self, margins: Indices, inside: Expr, outside: Expr) -> None:
        super().__init__(inside.type, (inside, outside), margins)


class Checked(Expr):
    """`value`, evaluated after `condition` is asserted."""

    def __init__(self, condition: Expr, message: str, value: Expr) -> None:
        super().__init__(value.type, (condition, value))
        self.message = message


def constant(number: float, type: ir.Type) -> Expr:
    kind = ir.FloatAttr if isinstance(type, ir.FloatType) else ir.IntegerAttr
    return Constant(kind.get(type, number))


def compared(predicate: int, left: Expr, right: Expr) -> Expr:
    name = "arith.cmpf" if isinstance(left.type, ir.FloatType) else "arith.cmpi"
    code = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), int(predicate))
    return Apply(name, ir.IntegerType.get_signless(1), (left, right), (("predicate", code),))


def guarded(margins: Iterable[Index], inside: Expr, outside: Expr) -> Expr:
    open_margins = tuple(margin for margin in margins if not margin.is_natural())
    if any((margin * -1 - 1).is_natural() for margin in open_margins):
        return outside
    return Guarded(open_margins, inside, outside) if open_margins else inside


def _computed_parts(index: Index) -> Iterator[Expr]:
    for monomial in index.terms:
        for atom in monomial:
            if isinstance(atom, Data):
                yield atom.expr
            elif isinstance(atom, Quotient):
                yield from _computed_parts(atom.dividend)


def has_data(index: Index) -> bool:
    """Whether a part of an index is computed from tensor elements."""
    return any(True for _ in _computed_parts(index))


Kind = TypeVar("Kind", bound=Expr)


def find(kind: type[Kind], *roots: Expr, skip: tuple[type[Expr] | Expr, ...] = ()) -> list[Kind]:
    """The distinct nodes of one kind, not looking inside the nodes or kinds in `skip`."""
    seen: dict[Expr, None] = {}
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        if node in seen or node in skip or type(node) in skip:
            continue
        seen[node] = None
        pending.extend(reversed(node.operands))
        for index in node.indices:
            pending.extend(_computed_parts(index))
    return [node for node in seen if isinstance(node, kind)]
