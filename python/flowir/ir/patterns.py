"""Rewrite patterns: functions that say what an op should become."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlir import ir


@dataclass(frozen=True)
class NoMatch:
    """What a pattern returns when it does not apply, with the reason that `--explain` shows."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


Rewrite: TypeAlias = NoMatch | ir.Value | Sequence[ir.Value | None] | ir.Operation | ir.OpView
"""What a pattern returns.

* `NoMatch`: it does not apply.
* A value, a list of values or a new op: these replace the results of the matched op, which is
  erased. None in the list stands for a result that has no uses.
* The matched op itself: it was changed in place.
"""


@dataclass(frozen=True)
class Pattern:
    """A function that rewrites ops with one of the names in `roots`."""

    roots: tuple[str, ...]
    rewrite: Callable[[Any], Rewrite]

    @property
    def name(self) -> str:
        return getattr(self.rewrite, "__name__", repr(self.rewrite))

    @property
    def is_built_in(self) -> bool:
        function = getattr(self.rewrite, "func", self.rewrite)
        return (getattr(function, "__module__", None) or "").startswith("flowir.")

    def __call__(self, op: ir.OpView) -> Rewrite:
        return self.rewrite(op)


def pattern(*roots: type[ir.OpView] | str) -> Callable[[Callable[[Any], Rewrite]], Pattern]:
    """Make a function a pattern for ops of the given classes or names.

    The function gets the op as its generated class. New ops go just before it, at its location.
    A name such as "mylib::swish" stands for the calls of that custom op.
    """
    names = tuple(getattr(root, "OPERATION_NAME", root) for root in roots)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError("@pattern takes op classes or op names, as in @pattern(arith.AddFOp)")
    return lambda rewrite: Pattern(tuple(map(str, names)), rewrite)
