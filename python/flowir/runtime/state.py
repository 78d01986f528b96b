"""The tensors that a stateful program changes, kept between its calls."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from flowir.errors import ExecutionError
from flowir.runtime.buffers import ALIGNMENT, address_of, zeroed_pages
from flowir.support.dtypes import DTYPES


@dataclass(frozen=True)
class StateTensor:
    """One tensor of a state, which is a single block of memory."""

    name: str
    element: str
    shape: Sequence[int]
    offset: int
    initial: str | None = None
    """The symbol of the constant that it starts as. None is zeros."""

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.element].itemsize


def state_bytes(tensors: Sequence[StateTensor]) -> int:
    """The size of the block, which is where one more tensor would go."""
    end = tensors[-1].offset + tensors[-1].bytes if tensors else 0
    return end + -end % ALIGNMENT


class Store(Protocol):
    """Makes the blocks of one program's states, in the memory that its kernels use."""

    size: int

    def initial(self) -> Any: ...

    def copy(self, block: Any) -> Any: ...

    def address(self, block: Any) -> int: ...


class HostStore:
    """Pages that start as zeros take no memory until they are written."""

    def __init__(self, tensors: Sequence[StateTensor], constants: dict[str, np.ndarray]) -> None:
        """`constants` has the bytes from each symbol on."""
        self.size = state_bytes(tensors)
        self._values = [(t.offset, constants[t.initial][: t.bytes]) for t in tensors if t.initial]

    def initial(self) -> np.ndarray:
        block = zeroed_pages(self.size)
        for offset, value in self._values:
            block[offset : offset + value.size] = value
        return block

    def copy(self, block: np.ndarray) -> np.ndarray:
        copy = zeroed_pages(self.size)
        copy[:] = block
        return copy

    def address(self, block: np.ndarray) -> int:
        return address_of(block)


class State:
    """What `Executable.new_state` gives. Any thread may use it, but only one at a time."""

    def __init__(self, store: Store, block: Any) -> None:
        self._store, self._block = store, block
        self._in_use, self._copying = threading.Lock(), threading.Lock()

    def reset(self) -> None:
        """Go back to the initial values."""
        with self._held():
            self._block = self._store.initial()

    def copy(self) -> "State":
        """Another state with the same values, which goes its own way from here."""
        with self._copying, self._held():  # Several threads may fork one state: they take turns.
            return State(self._store, self._store.copy(self._block))

    def __copy__(self) -> "State":
        return self.copy()

    def __deepcopy__(self, memo: object) -> "State":
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a state cannot be pickled: it belongs to an executable of this process")

    def __repr__(self) -> str:
        return f"<flowir.State of {self._store.size} bytes>"

    def _held(self) -> "Held":
        return Held(self)


class Held:
    """`with Held(state) as address:` keeps every other user of the state out."""

    def __init__(self, state: State) -> None:
        self._state = state

    def __enter__(self) -> int:
        state = self._state
        if not state._in_use.acquire(blocking=False):
            raise ExecutionError(
                "the state is in use by another call: give each thread its own, from new_state()"
            )
        return state._store.address(state._block)

    def __exit__(self, *error: object) -> None:
        self._state._in_use.release()


def checked_state(state: object, store: Store) -> State:
    """Refuse anything but a state that `store` made."""
    if not isinstance(state, State):
        raise TypeError(f"state must come from new_state(), but is {state!r:.60}")
    if state._store is not store:
        raise ValueError("the state belongs to another executable: use this one's new_state()")
    return state
