"""The values of PyTorch's symbols for sizes."""

from collections import ChainMap
from contextlib import AbstractContextManager
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from flowir.frontends import ops
from flowir.frontends.torch.numbers import evaluate
from flowir.symbolic.facts import scoped

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def expression_of(number: Any) -> Any:
    """A plain number, or else an expression of sympy."""
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


class Symbols:
    def __init__(self) -> None:
        self._values: ChainMap[str, Any] = ChainMap()

    def scope(self) -> AbstractContextManager[None]:
        return scoped(self._values)

    def learn(self, number: Any, value: Any) -> None:
        """Note that PyTorch's `number` has `value`, if that tells the value of a new symbol."""
        expression = expression_of(number)
        if not isinstance(expression, sympy.Basic):
            return
        if expression.is_Symbol:
            self._values.setdefault(expression.name, value)
            return
        new = [symbol for symbol in expression.free_symbols if symbol.name not in self._values]
        if len(new) == 1 and isinstance(number, torch.SymInt):
            offset, term = expression.as_coeff_Add()
            factor, rest = term.as_coeff_Mul()
            if rest == new[0] and offset.is_Integer and factor.is_Integer:
                self._values[rest.name] = ops.size_div(value - int(offset), int(factor))

    def knows(self, expression: sympy.Basic) -> bool:
        return all(symbol.name in self._values for symbol in expression.free_symbols)

    def value(self, number: Any) -> Any:
        """Build one of PyTorch's numbers, or an expression of sympy."""
        expression = expression_of(number)
        if not isinstance(expression, sympy.Basic):
            return expression
        if expression.is_Symbol and expression.name in self._values:
            return self._values[expression.name]
        return evaluate(PythonPrinter().doprint(expression), self._values)
