"""Loops whose induction variables are symbolic indices of an `Emitter`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir

from flowir.ir import build
from flowir.kernel.arithmetic import Values
from flowir.kernel.emit import Emitter
from flowir.kernel.index import ZERO, Index, Indices


@contextmanager
def loop(emitter: Emitter, count: Index | int, extent: Index | None = None) -> Iterator[Index]:
    """`with loop(emitter, n) as i:`. `extent` is a simpler bound on `count`, if one is known."""
    count = Index.of(count)
    if count == 1:
        with emitter.scope():
            yield ZERO
        return
    zero, one = emitter.index(ZERO), emitter.index(Index.of(1))
    with build.for_range(zero, emitter.index(count), one) as variable, emitter.scope():
        yield emitter.bind(variable, extent or count)


def fold(
    emitter: Emitter, count: Index, initial: Values, body: Callable[[Index, Values], Values]
) -> Values:
    """A loop that carries values."""
    if count == 0:
        return initial
    if count == 1:
        with emitter.scope():
            return body(ZERO, initial)

    def step(variable: ir.Value, carried: Values) -> Values:
        with emitter.scope():
            return body(emitter.bind(variable, count), carried)

    zero, one = emitter.index(ZERO), emitter.index(Index.of(1))
    return build.for_carrying(zero, emitter.index(count), one, initial, step)


def fold_nest(
    emitter: Emitter,
    counts: Sequence[Index],
    initial: Values,
    body: Callable[[Indices, Values], Values],
) -> Values:
    """Nested loops that carry values, the first count outermost."""
    if not counts:
        return body((), initial)

    def inner(index: Index, carried: Values) -> Values:
        return fold_nest(emitter, counts[1:], carried, lambda at, held: body((index, *at), held))

    return fold(emitter, counts[0], initial, inner)


def branch(
    emitter: Emitter,
    condition: ir.Value,
    then: Callable[[], Values | None],
    otherwise: Callable[[], Values | None] = lambda: None,
    types: Sequence[ir.Type] = (),
) -> Values:
    def scoped(side: Callable[[], Values | None]) -> Values | None:
        with emitter.scope():
            return side()

    return build.if_else(condition, types, lambda: scoped(then), lambda: scoped(otherwise))
