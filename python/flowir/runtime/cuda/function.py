"""An entry function of a CUDA target."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from flowir.runtime.arguments import shape_words
from flowir.runtime.buffers import checks
from flowir.runtime.cuda.arrays import DeviceArray, is_on_device
from flowir.runtime.cuda.call import Array, Call
from flowir.runtime.cuda.driver import Memory, Resource
from flowir.runtime.cuda.session import LazySession, Session
from flowir.runtime.cuda.state import DeviceStore
from flowir.runtime.entry import NativeEntry, Returned
from flowir.runtime.names import NamedFunction, bind
from flowir.runtime.signature import Signature
from flowir.runtime.state import Held, checked_state

_MOST_GRAPHS = 16
_MOST_FAILED_CAPTURES = 3


@dataclass
class _Replay:
    """A call in which the host program read only its words, so it would do the same again."""

    returned: list[Any]
    graph: Resource | None = None
    failed_captures: int = 0


class CudaFunction(NamedFunction):
    """Results are NumPy arrays, or `DeviceArray`s if any argument is a tensor on the device.

    A call returns when its work is complete. The calls of one executable take turns.
    """

    def __init__(self, session: LazySession, store: DeviceStore, signature: Signature) -> None:
        super().__init__(signature)
        self.use_graphs = True
        """Whether a repeated call is captured, which no other thread may wait for the device in."""
        self._session, self._store = session, store
        self._entry: NativeEntry | None = None
        self._kept: dict[str, Memory] = {}
        self._replays: dict[tuple[int, ...], _Replay] = {}

    @cached_property
    def _sizes(self) -> NativeEntry:
        return NativeEntry(self._session.sizing_program, self.signature)

    def workspace_size(self, /, *args: Any, **named: Any) -> int:
        """The bytes of workspace that a call with arguments of these shapes needs."""
        (args,) = bind(self.signature, args, named)
        stand_ins = [
            np.broadcast_to(np.zeros((), value.dtype), tuple(item.shape))
            if is_on_device(item) and value.kind != "scalar"
            else item
            for value, item in zip(self.signature.arguments, args, strict=True)
        ]
        words = shape_words(self.signature, tuple(stand_ins))
        for shape in self._sizes.out_shapes(words):
            words += (0, *shape)
        return self._sizes.workspace_size(words)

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
        args, out, workspace, state = bind(
            self.signature, args, named, out=out, workspace=workspace, seed=seed, state=state
        )
        return self._call(args, out, workspace, state, lambda session, enqueue: None)

    def milliseconds(self, *args: Any, repeat: int = 20, state: Any = None) -> float:
        """The device time of one call, by CUDA events around `repeat` of them, without copies.

        Two more calls come first. All of them change the state.
        """
        times = []

        def measure(session: Session, enqueue: Callable[[], object]) -> None:
            enqueue()
            times.append(session.milliseconds(lambda: [enqueue() and None for _ in range(repeat)]))

        (args,) = bind(self.signature, args, {})
        self._call(args, None, None, state, measure)
        return times[0] / repeat

    def _call(
        self,
        args: tuple[Any, ...],
        out: Any,
        workspace: Any,
        state: Any,
        also: Callable[[Session, Callable[[], object]], None],
    ) -> Any:
        values = self.signature.results
        given = self.signature.out_items(out)
        stays = any(map(is_on_device, args))
        with self._session.use() as session, self._holding(state) as state_words:
            entry = self._entry = self._entry or NativeEntry(session.program, self.signature)
            call = Call(session, self._kept)
            call.add_arguments(self.signature.arguments, args)
            targets = [
                None if i is None else call.target(v, i) for v, i in zip(values, given, strict=True)
            ]
            positions = [number for number, value in enumerate(values) if value.out_param]
            results: dict[int, Array] = {
                number: call.add_out_param(values[number], shape, targets[number], stays)
                for number, shape in zip(positions, entry.out_shapes(call.words), strict=True)
            }
            size = entry.workspace_size(call.words)
            address = call.workspace(workspace, size, self.signature.workspace_alignment)
            with session.running():
                if checks:
                    spans = [a.span for a in results.values() if isinstance(a, DeviceArray)]
                    for span in filter(None, [range(address, address + size), *spans]):
                        session.driver.call(
                            "cuMemsetD8Async", span.start, 255, len(span), session.stream
                        )
                words = (*call.words, address, size, *state_words)
                returned = self._enqueue(session, words)
                also(session, lambda: self._enqueue(session, words))
            results |= self._returned_arrays(session, returned, stays)
            call.write_back()
            delivered = []
            for number, (value, target) in enumerate(zip(values, targets, strict=True)):
                result = results[number]
                if target is not None:
                    value.check_out_shape(target, result.shape)
                    call.deliver(result, target)
                elif isinstance(result, DeviceArray) and not stays:
                    result = result.download(session.stream)
                delivered.append(result if target is None else given[number])
            session.driver.call("cuStreamSynchronize", session.stream)
        return delivered[0] if len(delivered) == 1 else self._result_tuple(delivered) or None

    @contextmanager
    def _holding(self, state: Any) -> Iterator[tuple[int, ...]]:
        """Gives the address of the state, if the function takes one."""
        if state is not None:
            checked_state(state, self._store)
        if not self.signature.takes_state:
            yield ()
            return
        with Held(state or self._store.own_state) as address:
            yield (address,)

    def _enqueue(self, session: Session, words: tuple[int, ...]) -> list[Any]:
        """Run the host program, or from the second time on a graph of what it enqueued."""
        entry = self._entry
        assert entry is not None
        if not self.use_graphs:
            return entry.run(words)
        replay = self._replays.pop(words, None)
        if replay is None:
            steps = session.host_steps
            replay = _Replay(entry.run(words))
            if session.host_steps != steps:
                return replay.returned
        else:
            if replay.graph is None and replay.failed_captures < _MOST_FAILED_CAPTURES:
                replay.graph = session.capture(lambda: entry.run(words))
                replay.failed_captures += replay.graph is None
            if replay.graph is None:
                entry.run(words)
            else:
                session.driver.call("cuGraphLaunch", replay.graph.handle, session.stream)
        self._replays[words] = replay
        if len(self._replays) > _MOST_GRAPHS:
            del self._replays[next(iter(self._replays))]
        return replay.returned

    def _returned_arrays(
        self, session: Session, returned: list[Any], stays: bool
    ) -> dict[int, Array]:
        """The results that are no out-params. One that shares its memory is copied."""
        records = [r.block.record for r in returned if isinstance(r, Returned) and r.block]
        others = [
            (n, value) for n, value in enumerate(self.signature.results) if not value.out_param
        ]
        arrays: dict[int, Array] = {}
        for (number, value), item in zip(others, returned, strict=True):
            if not isinstance(item, Returned):
                arrays[number] = item.copy()
                continue
            address, shape, strides, block = item
            arrays[number] = view = DeviceArray(
                session.driver, address, shape, strides, value.dtype, block
            )
            if stays and (not block or records.count(block.record) > 1):
                arrays[number] = copy = DeviceArray.empty(session.driver, shape, value.dtype)
                copy.assign(view, session.stream)
        return arrays
