"""`Schedule`: loop transformations that are checked, recorded, and applied one call at a time."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, overload

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import new_context, walk
from flowir.schedule import blocks, sources
from flowir.schedule.analysis.structure import BLOCK
from flowir.schedule.handles import (
    Block,
    BlockHandle,
    Handle,
    Loop,
    LoopHandle,
    describe_block,
    describe_loop,
)
from flowir.schedule.intrinsics.definition import Intrinsic
from flowir.schedule.intrinsics.registry import find_intrinsic
from flowir.schedule.primitives import binding, cache, hiding, kinds, loops
from flowir.schedule.primitives.reduction import decompose_reduction
from flowir.schedule.primitives.reorder import reorder
from flowir.schedule.primitives.tensorize import blockize, tensorize
from flowir.schedule.state import State, as_integer, as_list
from flowir.schedule.trace import Step, Trace, Variable

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_PRIMITIVES: list[str] = []


def _primitive(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Make a method one that traces may call, and whose refusals name it and change nothing."""
    _PRIMITIVES.append(method.__name__)

    @wraps(method)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        state = vars(arguments[0])["_state"]
        module, steps = state.module, state.steps
        try:
            return method(*arguments, **keywords)
        except ScheduleError as error:
            state.module, state.steps = module, steps
            raise ScheduleError(f"{method.__name__}: {error}") from None

    return checked


class Schedule:
    """Transforms the loops around the blocks of a program.

    `source` is anything that `flowir.compile` takes, and is left unchanged. Its blocks are the
    bodies of the `scf.for` loops, and the linalg ops, that have `{sched.block = "name"}`.
    The name of a model's layer makes a block of its main op.
    Wherever a block is wanted, its name will do.

    A primitive that cannot prove that it keeps the program's meaning raises `ScheduleError`, and
    leaves the schedule as it was.
    """

    def __init__(self, source: object) -> None:
        self._state = State(sources.load(source, new_context()))

    @property
    def module(self) -> ir.Module:
        """A copy of the program as it is now, for `flowir.compile` or to print."""
        return self._state.snapshot()

    @property
    def trace(self) -> Trace:
        """The calls that have succeeded so far."""
        return Trace(self._state.steps)

    @overload
    def get(self, handle: BlockHandle | str) -> Block: ...
    @overload
    def get(self, handle: LoopHandle) -> Loop: ...
    def get(self, handle: BlockHandle | str | LoopHandle) -> Any:
        """A block's name, axes and regions, or a loop's name, extent and kind."""
        if isinstance(handle, str):
            if handle not in map(blocks.block_name, walk(self._state.module, BLOCK)):
                self.get_block(handle)
            with self._state.module.context, ir.Location.unknown():
                return describe_block(self._state.find_block(handle, None))
        if isinstance(handle, LoopHandle):
            return self._state.inspect(handle, describe_loop)
        return self._state.inspect(self._block(handle), describe_block)

    @_primitive
    def get_block(self, name: str, function: str | None = None) -> BlockHandle:
        """The block or layer with that name. `function` chooses, if several functions have one."""
        self._state.form_layer(name, function)
        find = partial(self._state.find_block, name, function)
        arguments = [name] if function is None else [name, function]
        return self._state.apply("get_block", arguments, lambda *_: find())

    @_primitive
    def get_loops(self, block: BlockHandle | str) -> list[LoopHandle]:
        """The loops around a block, outermost first, as far out as the next block."""
        return self._state.apply("get_loops", [self._block(block)], blocks.loops_around)

    @_primitive
    def split(self, loop: LoopHandle, factors: Sequence[int | None]) -> list[LoopHandle]:
        """Replace a loop by nested ones with these extents. One may be None, for what is left.

        With factors `[None, 4]`, where a guard skips the iterations that are too many:

            for i in range(10):     for i_0 in range(3):
                S(i)            ->      for i_1 in range(4):
                                            if i_0 * 4 + i_1 < 10:
                                                S(i_0 * 4 + i_1)
        """
        factors = [
            x if x is None else as_integer(x, "a factor") for x in as_list(factors, "factors")
        ]
        return self._state.apply("split", [_loop(loop), factors], loops.split)

    @_primitive
    def fuse(self, *nest: LoopHandle) -> LoopHandle:
        """Replace perfectly nested loops, given outermost first, by one.

        For two loops:

            for i in range(m):          for i_j in range(m * n):
                for j in range(n):  ->      S(i_j // n, i_j % n)
                    S(i, j)
        """
        return self._state.apply("fuse", list(map(_loop, nest)), lambda *ops: loops.fuse(ops))

    @_primitive
    def reorder(self, *order: LoopHandle) -> None:
        """Put loops of a perfect nest in the given order. Loops that are not named stay put.

            for i in range(m):          for j in range(n):
                for j in range(n):  ->      for i in range(m):
                    S(i, j)                     S(i, j)

        The terms of a sum, product, maximum or minimum may change order, and so may the
        rounding of floats. Every other dependence is kept.
        """
        self._state.apply("reorder", list(map(_loop, order)), lambda *ops: reorder(ops))

    @_primitive
    def parallel(self, loop: LoopHandle) -> None:
        """Run a loop's iterations on the thread pool. None may touch what another one writes.

        Before, the loop is an `scf.for`. After, it is marked, and lowers to an `scf.forall`.
        """
        self._mark(kinds.PARALLEL, loop)

    @_primitive
    def vectorize(self, loop: LoopHandle) -> None:
        """Run a loop of constant extent as the lanes of vectors. It must be fit for `parallel`.

        When the program is lowered:

            for i in range(8):  ->  B[0:8] = A[0:8] * x
                B[i] = A[i] * x
        """
        self._mark(kinds.VECTORIZE, loop)

    @_primitive
    def unroll(self, loop: LoopHandle) -> None:
        """Repeat the body of a loop of constant extent.

        When the program is lowered:

            for i in range(2):  ->  S(0)
                S(i)                S(1)
        """
        self._mark(kinds.UNROLL, loop)

    @_primitive
    def bind(self, loop: LoopHandle, axis: str) -> None:
        """Spread a loop over a GPU axis, such as "blockIdx.x" or "threadIdx.y".

        The loop must be fit for `parallel`. Before, it runs on the host. After, the nest from
        the outermost bound loop is a kernel of a CUDA target. On the CPU target, block axes run
        on the thread pool and thread axes in order.
        """
        if axis not in binding.AXES:
            raise ScheduleError(f"axis must be one of {', '.join(binding.AXES)}, not {axis!r}")
        self._state.apply("bind", [_loop(loop), axis], kinds.mark)

    @_primitive
    def cache_read(
        self, block: BlockHandle | str, read_index: int, at: LoopHandle | None = None
    ) -> BlockHandle:
        """Have a block read one of its regions from a contiguous copy. Gives the block that copies.

        The copy is made in each iteration of the loop `at`, or else once, before all its loops.

            for j in range(n):          for j in range(n):
                for k in range(4):  ->      cache[0:4] = B[0:4, j]
                    S(B[k, j])              for k in range(4):
                                                S(cache[k])
        """
        return self._cache("cache_read", block, as_integer(read_index, "read_index"), at)

    @_primitive
    def cache_write(
        self, block: BlockHandle | str, write_index: int, at: LoopHandle | None = None
    ) -> BlockHandle:
        """Keep a written region in a contiguous copy. Gives the block that writes it back.

        `at` is as for `cache_read`. Other blocks in there use the copy too.

            for i in range(m):          for i in range(m):
                for k in range(n):  ->      cache[0] = C[i]
                    C[i] += A[i, k]         for k in range(n):
                                                cache[0] += A[i, k]
                                            C[i] = cache[0]
        """
        return self._cache("cache_write", block, as_integer(write_index, "write_index"), at)

    @_primitive
    def decompose_reduction(self, block: BlockHandle | str, loop: LoopHandle) -> BlockHandle:
        """Move a block's init in front of `loop`, as a block of its own, and give that block.

        No reduction loop may be outside `loop`.

            for k in range(n):              for j in range(m):
                for j in range(m):              C[j] = 0
                    if k == 0:          ->  for k in range(n):
                        C[j] = 0                for j in range(m):
                    C[j] += A[k, j]                 C[j] += A[k, j]
        """
        arguments = [self._block(block), _loop(loop)]
        return self._state.apply("decompose_reduction", arguments, decompose_reduction)

    @_primitive
    def blockize(self, loop: LoopHandle) -> BlockHandle:
        """Make a block of a loop and all that is in it, with the regions of that whole tile.

        Around a block `B` that reads `A[i]`:

            for i in range(4):  ->  block B_tile, which reads A[0:4]:
                block B                 for i in range(4):
                                            block B
        """
        return self._state.apply("blockize", [_loop(loop)], blockize)

    @_primitive
    def tensorize(
        self, target: BlockHandle | LoopHandle | str, intrinsic: str | Intrinsic
    ) -> BlockHandle:
        """Swap a block's body for an intrinsic, and give the block. A loop is blockized first.

        The body must have the description's loops and operations, and each visible region must
        be one of the intrinsic's. A tile that a remainder cuts short keeps its loops.

            for i, j, k in grid(4, 8, 4):              ->  intrinsic(A[r:r+4, 0:4],
                C[i, j] += A[r + i, k] * B[k, j]                     B[0:4, 0:8], C[0:4, 0:8])
        """
        target = target if isinstance(target, LoopHandle) else self._block(target)
        return self._state.apply("tensorize", [target, find_intrinsic(intrinsic)], tensorize)

    @_primitive
    def unsafe_hide_buffer_access(
        self, block: BlockHandle | str, buf_type: str, buf_index_array: Iterable[int]
    ) -> None:
        """Remove entries from a block's list of "read" or of "write" regions, by position.

        The other entries keep their order, and the body does not change. For
        `B[IB[i]] = A[IA[i]]`, hiding reads `[0, 2]` gives:

            reads: IA[i], A[IA[i]], IB[i]  ->  reads: A[IA[i]]

        Only `tensorize` goes by these lists; every other check sees the true accesses.

        Misuse gives wrong results, with no error. Hiding a read is your promise that it gives
        the same value all over the block. `tensorize` then loads it once, for the first element,
        and takes the tile from there. If the rows of a tile are `A[IA[i] + i]` and `IA` differs
        between them, all but the first are read from the wrong place.
        `hide_index_accesses` hides only what it can prove.
        """
        what = "buf_index_array"
        indices = [as_integer(x, f"an entry of {what}") for x in as_list(buf_index_array, what)]
        arguments = [self._block(block), buf_type, indices]
        self._state.apply("unsafe_hide_buffer_access", arguments, hiding.hide)

    @_primitive
    def hide_index_accesses(self, block: BlockHandle | str) -> None:
        """Hide the reads that only give addresses and are constant over the block.

        For a tile of a block-sparse product:

            reads: columns[p], A[p, 0:16, 0:16], ...  ->  reads: A[p, 0:16, 0:16], ...
        """
        self._state.apply("hide_index_accesses", [self._block(block)], hiding.hide_index_accesses)

    def replay(self, trace: Trace) -> None:
        """Make the calls of a trace, with all their checks. If one is refused, none is made."""
        if not isinstance(trace, Trace):
            raise TypeError(f"trace must be a Trace, as Trace.load gives, not {trace!r}")
        module, steps = self._state.module, self._state.steps
        handles: dict[str, Handle] = {}
        for number, step in enumerate(trace.steps, 1):
            try:
                self._replay(step, handles)
            except ScheduleError as error:
                self._state.module, self._state.steps = module, steps
                raise ScheduleError(f"step {number} of the trace: {error}") from None

    def _replay(self, step: Step, handles: dict[str, Handle]) -> None:
        if step.primitive not in _PRIMITIVES:
            raise ScheduleError(f"'{step.primitive}' is not one of {', '.join(_PRIMITIVES)}")
        for argument in step.arguments:
            if isinstance(argument, Variable) and argument.name not in handles:
                raise ScheduleError(f"no earlier step gives '{argument.name}'")
        arguments = [handles[x.name] if isinstance(x, Variable) else x for x in step.arguments]
        method = getattr(self, step.primitive)
        try:
            inspect.signature(method).bind(*arguments)
        except TypeError as error:
            raise ScheduleError(f"{step.primitive}: {error}") from None
        result = method(*arguments)
        given = result if isinstance(result, list) else [result] if result else []
        names = [step.results] if isinstance(step.results, str) else step.results
        if names is not None and len(names) != len(given):
            counts = f"{len(given)} handles, where the trace has {len(names)}"
            raise ScheduleError(f"{step.primitive} gives {counts}")
        handles.update(zip(names or (), given, strict=False))

    def _block(self, block: object) -> BlockHandle:
        if isinstance(block, str):
            return self.get_block(block)
        if not isinstance(block, BlockHandle):
            raise ScheduleError(f"it needs a block, from get_block, not {block!r}")
        return block

    def _mark(self, kind: str, loop: LoopHandle) -> None:
        self._state.apply(kind, [_loop(loop)], partial(kinds.mark, kind=kind))

    def _cache(self, primitive: str, block: object, index: int, at: object) -> BlockHandle:
        arguments = [self._block(block), index] + ([] if at is None else [_loop(at)])
        return self._state.apply(primitive, arguments, getattr(cache, primitive))


def _loop(loop: object) -> LoopHandle:
    if not isinstance(loop, LoopHandle):
        raise ScheduleError(f"it needs a loop, from get_loops, not {loop!r}")
    return loop
