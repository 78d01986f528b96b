"""The reasons for the compiler's decisions, as remarks that are only made on request."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from mlir import ir

from flowir.ir.diagnostics import file_position, message_of, remark_at
from flowir.ir.layers import describe_layers
from flowir.ir.queries import AnyOp
from flowir.options import Topic

_topics: ContextVar[Collection[str]] = ContextVar("topics", default=())


@contextmanager
def explaining(topics: Collection[str]) -> Iterator[None]:
    """Have the passes inside the block give remarks on `topics`."""
    token = _topics.set(topics)
    try:
        yield
    finally:
        _topics.reset(token)


def is_explaining(topic: Topic) -> bool:
    return topic in _topics.get()


def explain(topic: Topic, op: AnyOp, message: str) -> None:
    """Emit a remark at `op`, if remarks on `topic` are asked for."""
    if is_explaining(topic):
        remark_at(op, f"[{topic}] {message}")


@contextmanager
def printing_remarks(context: ir.Context) -> Iterator[None]:
    """Write each remark of the block to stderr, with its place and layer. Repeats are left out."""
    seen: set[str] = set()

    def write(diagnostic: ir.Diagnostic) -> bool:
        if diagnostic.severity != ir.DiagnosticSeverity.REMARK:
            return False
        with suppress(BaseException):  # The bindings abort if a handler raises.
            position, layers = (f(diagnostic.location) for f in (file_position, describe_layers))
            parts = [position, layers and f"in {layers}", "remark", message_of(diagnostic)]
            if (line := ": ".join(filter(None, parts))) not in seen:
                seen.add(line)
                print(line if line.isprintable() else repr(line), file=sys.stderr)
        return True

    handler = context.attach_diagnostic_handler(write)
    try:
        yield
    finally:
        handler.detach()
