"""Rewrite patterns in Python, applied by the greedy driver of `mlir.rewrite`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from mlir import ir

from flowir.ir.diagnostics import error_at
from flowir.ir.editing import erase_dead_ops, replace
from flowir.ir.passes import Pass
from flowir.ir.queries import AnyOp, walk


@dataclass(frozen=True)
class NoMatch:
    """What a pattern returns when it does not apply, with the reason."""

    reason: str = ""


Rewrite = NoMatch | ir.Value | Sequence[ir.Value | None] | ir.Operation | ir.OpView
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

    def __call__(self, op: ir.OpView) -> Rewrite:
        return self.rewrite(op)


def pattern(*roots: type[ir.OpView] | str) -> Callable[[Callable[[Any], Rewrite]], Pattern]:
    """Make a function a pattern for ops of the given classes or names.

    The function gets the op as its generated class. New ops go just before it, at its location.
    """
    names = tuple(getattr(root, "OPERATION_NAME", root) for root in roots)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError("@pattern takes op classes or op names, as in @pattern(arith.AddFOp)")
    return lambda rewrite: Pattern(tuple(map(str, names)), rewrite)


def apply_patterns(op: AnyOp, patterns: Sequence[Pattern]) -> bool:
    """Rewrite the ops inside `op` until no pattern applies, and erase dead ops.

    Returns whether any pattern applied.
    """
    roots = {name for each in patterns for name in each.roots}
    for sweep in range(100):
        changed, skip = False, set()
        for inner in walk(op, roots):
            if inner in skip:
                continue
            for each in patterns:
                if inner.name not in each.roots:
                    continue
                with ir.InsertionPoint(inner), inner.location:
                    result = each(inner.opview)
                if isinstance(result, NoMatch):
                    continue
                changed = True
                skip.update(walk(inner))
                if isinstance(result, ir.Operation | ir.OpView):
                    if result.operation != inner:
                        replace(inner, list(result.results))
                else:
                    replace(inner, [result] if isinstance(result, ir.Value) else list(result))
                break
        if not changed:
            return sweep > 0
    raise error_at(op, "patterns do not converge")


class PatternPass(Pass):
    """A pass that applies `patterns` until none matches. Earlier patterns are tried first."""

    patterns: ClassVar[Sequence[Pattern]] = ()

    def run(self, op: ir.Operation) -> None:
        apply_patterns(op, self.patterns)
