"""What is known while a function is built: the symbols in its sizes, and their values in the IR."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import reduce
from itertools import count

from mlir import ir
from mlir.dialects import arith, func

from flowir.ir import build
from flowir.symbolic.facts import Facts, Range, scoped
from flowir.symbolic.polynomial import Size, symbol

Recipe = Callable[[], ir.Value]
"""Builds the value of a symbol, as an index. It runs only where the value is needed."""

_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    """The builder of the function that this thread is in."""
    return _current.get()


class Builder:
    def __init__(self, function: func.FuncOp, dynamic_ones_broadcast: bool = False) -> None:
        self.function = function
        self.dynamic_ones_broadcast = dynamic_ones_broadcast
        """Whether a size that is 1 only at run time broadcasts, or has to equal the other."""
        self.facts = Facts()
        self.dimension_names: dict[Size, str] = {}
        self.clamped_from: dict[Size, Size] = {}
        """For `min(n, limit)`, with a limit of 2 or more, `n`: either is 1 only if both are."""
        self.random_streams = count()
        """A number for each op that draws, so that no two draw the same."""
        self._recipes: dict[int, Recipe] = {}
        self._derived: ChainMap[object, Size] = ChainMap()
        self._values: ChainMap[Size, ir.Value] = ChainMap()
        self._body_owner: ir.Operation | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def region(self) -> Iterator[None]:
        """Around a branch or a loop's body: what is learned or built there does not hold after."""
        with self.facts.scope(), scoped(self._derived, self._values):
            yield

    @contextmanager
    def scalar_body(self) -> Iterator[None]:
        """Around the body at the insertion point. Sizes that it needs are built before its op."""
        outside = self._body_owner
        if outside is None:
            self._body_owner = ir.InsertionPoint.current.block.owner
        try:
            yield
        finally:
            self._body_owner = outside

    def new_size(self, recipe: Recipe, within: Range) -> Size:
        number = self.facts.new_symbol(within)
        self._recipes[number] = recipe
        return symbol(number)

    def derived_size(self, computation: object, recipe: Recipe, within: Range) -> Size:
        """A symbol that all results of the same computation share."""
        if computation not in self._derived:
            self._derived[computation] = self.new_size(recipe, within)
        return self._derived[computation]

    def value(self, size: Size) -> ir.Value:
        """`size` as an index."""
        size = self.facts.normal(size)
        if size not in self._values:
            with self.outside_body():
                self._values[size] = self._build(size)
        return self._values[size]

    def outside_body(self) -> ir.InsertionPoint | nullcontext[None]:
        return nullcontext() if self._body_owner is None else ir.InsertionPoint(self._body_owner)

    def _build(self, size: Size) -> ir.Value:
        if isinstance(size, int):
            return build.index(size)
        if size.atom is not None:
            return self._recipes[size.atom]()
        terms = []
        for monomial, factor in size.terms.items():
            factors = [self.value(symbol(number)) for number in monomial]
            if factor != 1 or not factors:
                factors.append(self.value(factor))
            terms.append(reduce(arith.muli, factors))
        return reduce(arith.addi, terms)
