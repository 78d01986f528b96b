"""What a back end is."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from mlir import ir

from flowir.backends.function import Function
from flowir.ir import NoMatch
from flowir.ir.options import options_of
from flowir.runtime.attachments import Attachment, Bindings


@dataclass(frozen=True)
class Pattern:
    """Ops that a back end takes as one composite function."""

    name: str
    match: Callable[[ir.Operation], Sequence[ir.Operation] | NoMatch | None]
    """Given an op on tensors, the ops of the match that ends in it, or None, or a `NoMatch`."""
    check: Callable[[Sequence[ir.Operation]], bool | NoMatch] | None = None
    """Whether the back end wants the ops that were matched. A `NoMatch` says why not."""


@dataclass(frozen=True)
class CompiledModule:
    """What a back end makes of a batch of functions. Its loader gets it as an `Attachment`."""

    loader: str | Callable[[Attachment], Bindings]
    """`module:function`, or a callable, which works in this process only and cannot be saved."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Anything that JSON can hold."""
    blobs: Mapping[str, bytes] = field(default_factory=dict)


class Backend:
    """A back end: a frozen dataclass whose fields are its options."""

    name: ClassVar[str]
    patterns: Sequence[Pattern] = ()
    """In order of priority. It may be a property that reads the options."""
    merges: ClassVar[bool] = True
    """Whether neighbouring matches become one function."""

    def __post_init__(self) -> None:
        for option in options_of(self.__class__):
            option.check(getattr(self, option.field))

    def unused_options(self, used: Collection[str]) -> list[str]:
        """Warnings, given the names of its patterns that matched and of its marked functions."""
        return (
            []
            if used or self.patterns
            else ["it has no patterns, and no function is marked for it"]
        )

    def compile(self, functions: Iterable[Function]) -> CompiledModule | None:
        """Compile every function that is not declined. None declines them all."""
        raise NotImplementedError(f"{type(self).__name__} must define compile()")
