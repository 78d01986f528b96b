"""A marked function, as its back end sees it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from mlir import ir

from flowir.backends.inlining import inline_calls
from flowir.backends.marks import SYMBOL, mark
from flowir.backends.sizes import Sizes, Unsupported
from flowir.ir import constant_array
from flowir.symbolic.polynomial import Size

__all__ = ["Constant", "Function", "Unsupported"]


@dataclass(frozen=True)
class Constant:
    name: str
    """From the type and the contents, so it is the same in every function and every run."""
    array: np.ndarray
    attribute: ir.Attribute

    @staticmethod
    def of(attribute: ir.Attribute) -> "Constant":
        array = constant_array(attribute)
        digest = hashlib.sha256(str(attribute.type).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
        return Constant(f"constant_{digest.hexdigest()[:24]}", array, attribute)


class Function:
    """A function on tensors and scalars, with the functions that it calls inlined.

    Its native form gets the arguments, then a buffer for each result, then the workspace.
    """

    def __init__(self, source: ir.Operation, functions: dict[str, ir.Operation]) -> None:
        self.source = source
        self.symbol: str = mark(source, SYMBOL) or source.attributes["sym_name"].value
        """Any text. Never paste it into code."""
        self.op = source.clone(ip=False).operation
        """A copy to read, outside any module."""
        self.patterns = inline_calls(self.op, functions)
        """The names of the patterns whose matches it holds, in order."""
        self.workspace_bytes: Size = 0
        """Set this to get scratch, aligned to 64 bytes. It may depend on `sizes`."""
        self.refusal: str | None = None
        signature = source.opview.type
        self.result_types: list[ir.Type] = list(signature.results)
        self.has_body = not source.opview.is_external
        body = self.op.regions[0]
        self.block = body.blocks[0] if self.has_body else body.blocks.append(*signature.inputs)
        self.arguments: list[ir.Value] = list(self.block.arguments)
        self.sizes = Sizes(self.arguments, self.result_types)
        self.results: list[ir.Value] = []
        self.constants: dict[ir.Value, Constant] = {}
        """Its tensor constants, splats aside. They reach the back end when it is loaded."""

    @property
    def ops(self) -> list[ir.Operation]:
        """The ops of its body, without the return."""
        return [op.operation for op in self.block.operations][:-1]

    def word(self, argument: ir.Value) -> int:
        """Where an argument is in the words of the native call."""
        return self.sizes.words[self.arguments.index(argument)]

    def result_word(self, number: int) -> int:
        return self.sizes.words[len(self.arguments) + number]

    @property
    def workspace_word(self) -> int:
        return self.sizes.words[-1]

    def decline(self, reason: str) -> None:
        """Leave the function to FlowIR."""
        self.refusal = reason

    @contextmanager
    def declining(self) -> Iterator[None]:
        """Decline the function if the block raises `Unsupported`."""
        try:
            yield
        except Unsupported as reason:
            self.decline(str(reason))
