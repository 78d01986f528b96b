"""Check at run time all that tracing assumed of sizes. Other sizes may take another path."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter

from flowir.frontends import ops
from flowir.frontends.torch.numbers import evaluate
from flowir.frontends.torch.symbols import Symbols, expression_of

# PyTorch assumes that no size is 0 or 1, and yet lets those through.
_ASSUMED_LEAST = 2
_ABOUT_STRIDES = re.compile(r"\.(stride|storage_offset)\(\)")


@dataclass(frozen=True)
class InputSize:
    """A dimension of an argument, or an argument that is an int."""

    theirs: int | torch.SymInt
    ours: ops.Size
    place: str
    """In words."""
    source: str
    """As PyTorch's guards write it."""
    short: str


def check_inputs(sizes: Sequence[InputSize], ranges: Mapping[Any, Any], symbols: Symbols) -> None:
    """Learn the symbols from the arguments, and check their ranges and that they agree."""
    dynamic = [size for size in sizes if not isinstance(expression_of(size.theirs), int)]
    dynamic.sort(key=lambda size: not expression_of(size.theirs).is_Symbol)
    for size in dynamic:
        symbols.learn(size.theirs, size.ours)
    for size in dynamic:
        expression = expression_of(size.theirs)
        if allowed := ranges.get(expression):
            _check_range(size, allowed)
        if symbols.knows(expression):
            message = f"shapes do not agree: {size.place} must be {_in_words(expression, dynamic)}"
            ops.require_equal(symbols.value(expression), size.ours, message)


def _check_range(size: InputSize, allowed: Any) -> None:
    if allowed.lower > _ASSUMED_LEAST:
        message = f"the model was exported for at least {allowed.lower} in {size.place}"
        ops.require_at_most(int(allowed.lower), size.ours, message)
    if allowed.upper < sys.maxsize - 1:
        message = f"the model was exported for at most {allowed.upper} in {size.place}"
        ops.require_at_most(size.ours, int(allowed.upper), message)


def check_written_guards(guards: Sequence[str], sizes: Sequence[InputSize]) -> None:
    """The guards that an exported program keeps as Python. They are all that a file has."""
    names = {size.source: size.ours for size in sizes}
    for guard in guards:
        if not _ABOUT_STRIDES.search(guard):  # Our tensors have none.
            words = guard
            for size in sorted(sizes, key=lambda size: -len(size.source)):
                words = words.replace(size.source, size.short)
            ops.check(evaluate(guard, names), f"the model was exported for sizes with {words}")


def check_traced_guards(
    shapes: Any, first: int, sizes: Sequence[InputSize], symbols: Symbols
) -> None:
    """The guards of a `ShapeEnv` from the `first` on, as far as they are about these sizes."""
    # A guard may have replaced a symbol, so the sizes are listed under their first names.
    traced: list[Any] = [size for size in sizes if isinstance(size.theirs, torch.SymInt)]
    names = {str(size.theirs.node._expr): size.ours for size in traced}
    for guard in shapes.guards[first:]:
        message = f"the model was traced for sizes with {_in_words(guard.expr, sizes)}"
        if all(symbol.name in names for symbol in guard.expr.free_symbols):
            ops.check(evaluate(PythonPrinter().doprint(guard.expr), names), message)
        elif symbols.knows(expression := shapes.replace(guard.expr)):
            ops.check(symbols.value(expression), message)


def _in_words(expression: sympy.Basic, sizes: Sequence[InputSize]) -> str:
    names = {str(expression_of(size.theirs)): size.short for size in reversed(sizes)}
    text = PythonPrinter().doprint(expression)
    return re.sub(r"\b[a-z]+\d+\b", lambda symbol: names.get(symbol[0], symbol[0]), text)
