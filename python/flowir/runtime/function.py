"""An entry function, called with arrays in host memory."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from flowir.errors import ExecutionError
from flowir.runtime import native
from flowir.runtime.arguments import Arguments, apart_from_memrefs, is_dense, shape_words
from flowir.runtime.arrays import as_array, overlap
from flowir.runtime.buffers import address_of, checks, new_array, view_memory, zeroed_pages
from flowir.runtime.entry import NativeEntry, Returned
from flowir.runtime.names import NamedFunction, bind
from flowir.runtime.program import Program
from flowir.runtime.repeat import Repeat
from flowir.runtime.signature import Signature, Value
from flowir.runtime.state import State, checked_state


class _Plan(NamedTuple):
    """What the sizes of the arguments settle."""

    out_params: list[tuple[int, Value, tuple[int, ...], int]]
    """The position, the description, the shape and the bytes of each."""
    workspace_bytes: int
    repeat: Repeat | None = None


class Function(NamedFunction):
    """Checks a call, provides its results and its workspace, and makes one native call."""

    def __init__(self, program: Program, signature: Signature) -> None:
        super().__init__(signature)
        self.program = program
        self._entry = NativeEntry(program, signature)
        self._mixes_kinds = {"tensor", "memref"} <= {value.kind for value in signature.arguments}
        self._has_open_sizes = bool(
            signature.shape_symbol or signature.workspace_symbol or signature.equal_sizes
        )
        self._own_state = program.own_state if signature.takes_state else None
        self._can_repeat = Repeat.suits(signature)
        # A call with just this many arguments needs no binding. A seed always does.
        self._plain_count = len(signature.inputs) if signature.inputs == signature.arguments else -1
        self._latest: tuple[object, _Plan | None] = (None, None)
        # One for each call that has run at once. `pop` and `append` need no lock, so none can be
        # held across a fork.
        self._idle_workspaces: list[np.ndarray] = []

    def workspace_size(self, /, *args: Any, **named: Any) -> int:
        """The bytes of workspace that a call with arguments of these shapes needs."""
        (args,) = bind(self.signature, args, named)
        return self._plan(shape_words(self.signature, args)).workspace_bytes

    def _plan(self, words: list[int]) -> _Plan:
        shapes = self._entry.out_shapes(words)
        values = [(n, value) for n, value in enumerate(self.signature.results) if value.out_param]
        out_params = [
            (position, value, shape, value.byte_size(shape))
            for (position, value), shape in zip(values, shapes, strict=True)
        ]
        all_words = [*words, *(word for shape in shapes for word in (0, *shape))]
        return _Plan(out_params, self._entry.workspace_size(all_words))

    def __call__(
        self,
        /,
        *args: Any,
        out: Any = None,
        workspace: Any = None,
        seed: Any = None,
        state: Any = None,
        **named: Any,
    ) -> Any:
        """Run the function. One result comes back as an array, several as a tuple.

        `out` is an array for the result, or a sequence with an array or None for each result.
        `workspace` is at least `workspace_size(*args)` writable bytes, aligned to 64.
        `seed` decides the random numbers; without it, each call draws others.
        `state` is from `new_state()`; without it, the executable's own is used.
        """
        if named or seed is not None or len(args) != self._plain_count:
            args, out, workspace, state = bind(
                self.signature, args, named, out=out, workspace=workspace, seed=seed, state=state
            )
        state = self._own_state if state is None else self._state_to_pass(state)
        sizes, plan = self._latest
        if plan and plan.repeat and workspace is None:
            if prepared := plan.repeat.prepare(args, out):
                words, results = prepared
                self._invoke_with_own_workspace(words, plan.workspace_bytes, state)
                return results[0] if len(results) == 1 else self._result_tuple(results) or None

        if self._mixes_kinds:
            args = apart_from_memrefs(self.signature, args)
        arguments = Arguments(self.signature, args)
        if arguments.staged:
            arguments.check_staging()
        words = arguments.words
        targets = None if out is None else self._targets(out, arguments)

        is_same = sizes == arguments.sizes
        if plan is None or (self._has_open_sizes and not is_same):
            plan = self._plan(words)
            self._latest = arguments.sizes, plan
        elif is_same and self._can_repeat and plan.repeat is None:
            shapes = [*arguments.sizes, *(shape for _, _, shape, _ in plan.out_params)]
            self._latest = sizes, plan._replace(repeat=Repeat(self.signature, shapes))
        out_params, needed, _ = plan

        results = []
        for position, value, shape, size in out_params:
            array = None if targets is None else targets[position]
            if array is not None:
                value.check_out_shape(array, shape)
            if array is None or not is_dense(array):
                array = new_array(shape, value.dtype, size)
            results.append(array)
            words.append(address_of(array))
            words += shape

        if workspace is not None:
            memory = self._checked_workspace(workspace, needed, arguments, targets or ())
            returned = self._invoke(words, memory, state)
        else:
            returned = self._invoke_with_own_workspace(words, needed, state)

        if returned:
            results = self._in_source_order(results, returned, arguments)
        if arguments.staged:
            arguments.write_back()
        if targets is not None:
            results = self._deliver(results, targets, out)
        return results[0] if len(results) == 1 else self._result_tuple(results) or None

    def _state_to_pass(self, given: object) -> State | None:
        state = checked_state(given, self.program.store)
        return state if self.signature.takes_state else None

    def _invoke_with_own_workspace(
        self, words: list[int], needed: int, state: State | None
    ) -> list[Any]:
        if not needed:
            return self._entry.invoke(words, 0, 0, state)
        memory = self._take_workspace(needed)
        try:
            return self._invoke(words, memory, state)
        finally:
            self._idle_workspaces.append(memory)

    def _invoke(self, words: list[int], workspace: np.ndarray, state: State | None) -> list[Any]:
        address = address_of(workspace)
        if checks:
            native.poison(address, workspace.nbytes)
        return self._entry.invoke(words, address, workspace.nbytes, state)

    def _take_workspace(self, needed: int) -> np.ndarray:
        try:
            memory = self._idle_workspaces.pop()
            if memory.size >= needed:
                return memory
            del memory
        except IndexError:
            pass
        return zeroed_pages(needed, self.signature.workspace_alignment)

    def _checked_workspace(
        self, given: Any, needed: int, arguments: Arguments, targets: Sequence[np.ndarray | None]
    ) -> np.ndarray:
        if isinstance(given, bytearray | memoryview):
            given = np.asarray(given)
        memory = as_array(given, "workspace")
        alignment = self.signature.workspace_alignment
        must = f"workspace must be {needed} writable, contiguous bytes, aligned to {alignment}"
        if memory.nbytes < needed:
            raise ValueError(f"{must}, but is too small: it has {memory.nbytes}")
        if not (memory.flags.writeable and memory.flags.forc) or memory.dtype.hasobject:
            raise ValueError(f"{must}, but is read-only, strided or made of objects")
        if needed and address_of(memory) % alignment:
            raise ValueError(f"{must}, but is misaligned; flowir.runtime.aligned_empty makes one")
        for other in [*(array for _, array in arguments.given), *targets]:
            if other is not None and overlap(memory, other):
                raise ValueError("workspace must not overlap an argument or out")
        return memory

    def _targets(self, out: Any, arguments: Arguments) -> list[np.ndarray | None]:
        """The array of `out` for each result, checked as far as is possible before the call."""
        values = self.signature.results
        targets: list[np.ndarray | None] = []
        for value, item in zip(values, self.signature.out_items(out), strict=True):
            if item is None:
                targets.append(None)
                continue
            array = item if type(item) is np.ndarray else as_array(item, f"out for {value.label}")
            value.check_out(array, array.flags.writeable and not isinstance(item, np.generic))
            for other, other_array in itertools.chain(arguments.given, zip(values, targets)):  # noqa: B905
                if other_array is not None and overlap(array, other_array):
                    raise ValueError(f"out for {value.label} must not overlap {other.label}")
            targets.append(array)
        return targets

    def _deliver(self, results: list[Any], targets: list[np.ndarray | None], out: Any) -> list[Any]:
        given = self.signature.out_items(out)
        for value, result, target in zip(self.signature.results, results, targets, strict=True):
            if target is not None and target is not result:
                value.check_out_shape(target, result.shape)
                target[...] = result
        return [r if item is None else item for r, item in zip(results, given, strict=True)]

    def _in_source_order(
        self, filled: list[np.ndarray], returned: list[Any], arguments: Arguments
    ) -> list[np.ndarray]:
        records = [r.block.record for r in returned if isinstance(r, Returned) and r.block]
        out_params, others = iter(filled), iter(returned)
        results = []
        for value in self.signature.results:
            result = next(out_params if value.out_param else others)
            if isinstance(result, Returned):
                is_shared = not result.block or records.count(result.block.record) > 1
                result = self._view(value, result, arguments, is_shared)
            results.append(result)
        return results

    def _view(
        self, value: Value, result: Returned, arguments: Arguments, is_shared: bool
    ) -> np.ndarray:
        if 0 in result.shape:
            return np.empty(result.shape, value.dtype)
        owner: object = result.block
        writable = value.kind == "memref" or not is_shared
        if owner is None:
            owner, may_write = self._lender(result.address, arguments)
            writable &= may_write
        address, shape, strides, _ = result
        return view_memory(address, shape, value.dtype, owner, strides=strides, writable=writable)

    def _lender(self, address: int, arguments: Arguments) -> tuple[np.ndarray, bool]:
        """The array that a result without a block lies in, and whether it may be written."""
        lenders = [
            (buffer, value.kind == "memref")
            for (value, _), buffer in zip(arguments.given, arguments.buffers, strict=True)
        ]
        lenders += [(self.program.globals, True), (self.program.artifact.weights, False)]
        for array, may_write in lenders:
            low, high = np.lib.array_utils.byte_bounds(array)
            if low <= address < high:
                return array, may_write
        raise ExecutionError(f"@{self.signature.name} returned a buffer that ended with the call")
