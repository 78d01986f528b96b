"""Calls of an entry function on raw addresses, whichever memory they are in."""

import ctypes
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowir.errors import ExecutionError
from flowir.runtime import native
from flowir.runtime.attachments import error_for
from flowir.runtime.buffers import Block
from flowir.runtime.program import Program
from flowir.runtime.signature import Signature
from flowir.runtime.state import Held, State


class Returned(NamedTuple):
    """A buffer that a call returned. Without a block it lies in an argument or a global."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: Block | None


class _NativeFunction:
    """A `FlowirEntry` with the numbers of words that it reads and writes."""

    def __init__(self, program: Program, symbol: str, reads: int, writes: int) -> None:
        self._program = program
        self._options, self._address = ctypes.addressof(program.options), program.address(symbol)
        self._pack = struct.Struct(f"{reads}q").pack
        self._results = ctypes.c_int64 * writes if writes else None

    def call(self, *words: int) -> Any:
        results = self._results and self._results()
        failure = native.invoke(self._options, self._address, self._pack(*words), results)
        if failure is not None:
            raise error_for(failure)
        return results


class NativeEntry:
    """One entry function. `words` are those of the arguments, and then of the out-params.

    The entry also reads the workspace's address and size, and that of a state if it takes one. It
    writes one word for a scalar result, and for a returned buffer its block, its address, its
    dimensions and its strides.
    """

    def __init__(self, program: Program, signature: Signature) -> None:
        self.signature = signature
        self.out_params = [value for value in signature.results if value.out_param]
        self._returned = [value for value in signature.results if not value.out_param]
        argument_words = sum(value.word_count for value in signature.arguments)
        all_words = argument_words + sum(value.word_count for value in self.out_params)
        result_words = sum(
            1 if v.kind == "scalar" else 2 + 2 * len(v.shape) for v in self._returned
        )
        dynamic_dims = sum(value.shape.count(None) for value in self.out_params)

        def link(symbol: str | None, reads: int, writes: int) -> _NativeFunction | None:
            return _NativeFunction(program, symbol, reads, writes) if symbol else None

        read_words = all_words + 2 + signature.takes_state
        self._run = _NativeFunction(program, signature.symbol, read_words, result_words).call
        self._shapes = link(signature.shape_symbol, argument_words, dynamic_dims)
        self._workspace = link(signature.workspace_symbol, all_words, 1)
        self._static_shapes: list[Any] = [value.shape for value in self.out_params]

    def out_shapes(self, words: Sequence[int]) -> list[tuple[int, ...]]:
        """The shape of each out-param, given the words of the arguments alone."""
        self.signature.check_equal_sizes(words)
        if self._shapes is None:
            return self._static_shapes
        dims = self._shapes.call(*words)[:]
        if min(dims) < 0:
            name = self.signature.name
            raise ExecutionError(f"a result of @{name} would have the negative size {min(dims)}")
        dynamic = iter(dims)
        return [
            tuple([next(dynamic) if size is None else size for size in shape])
            for shape in self._static_shapes
        ]

    def workspace_size(self, words: Sequence[int]) -> int:
        """The bytes of workspace that a call needs."""
        if self._workspace is None:
            return self.signature.workspace_bytes or 0
        size = self._workspace.call(*words)[0]
        if size < 0:
            raise ExecutionError("out of memory: the size of the workspace overflows 64 bits")
        return size

    def invoke(
        self, words: Sequence[int], workspace: int, workspace_bytes: int, state: State | None = None
    ) -> list[Any]:
        """Run the function. Each result but the out-params is a `Returned`, or a scalar's array."""
        if state is None:
            written = self._run(*words, workspace, workspace_bytes)
        else:
            with Held(state) as address:
                written = self._run(*words, workspace, workspace_bytes, address)
        return self._results(written) if self._returned else []

    def run(self, words: Sequence[int]) -> list[Any]:
        """`invoke` for a caller that holds the state itself, and so gives all the words."""
        return self._results(self._run(*words))

    def _results(self, written: Any) -> list[Any]:
        results: list[Any] = []
        at = 0
        for value in self._returned:
            if value.kind == "scalar":
                results.append(np.ndarray((), value.dtype, written, 8 * at).copy())
                at += 1
                continue
            rank = len(value.shape)
            record, address, *sizes = written[at : at + 2 + 2 * rank]
            block = Block(record) if record else None
            results.append(Returned(address, tuple(sizes[:rank]), tuple(sizes[rank:]), block))
            at += 2 + 2 * rank
        return results
