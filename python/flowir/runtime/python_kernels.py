"""Call NumPy callables from native code."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flowir.errors import ExecutionError
from flowir.runtime.attachments import Attachment, Bindings, fail_with
from flowir.runtime.external_constants import constants_of
from flowir.symbolic.polynomial import Size, terms_of

_Callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))


@dataclass(frozen=True)
class Slot:
    """An argument or a result in the words of a call. A scalar has no rank."""

    word: int
    dtype: np.dtype
    rank: int | None

    def view(self, words: Any) -> np.ndarray:
        if self.rank is None:
            return np.array([words[self.word]], np.int64).view(self.dtype)[0]
        shape = words[self.word + 1 : self.word + 1 + self.rank]
        size = math.prod(shape) * self.dtype.itemsize
        memory = (ctypes.c_uint8 * size).from_address(words[self.word]) if size else bytearray()
        return np.frombuffer(memoryview(memory), self.dtype).reshape(shape)


@dataclass(frozen=True)
class Fill:
    """An input that is one number throughout. Its sizes are polynomials in the words of a call."""

    number: float
    dtype: np.dtype
    shape: Sequence[Size]

    def view(self, words: Any) -> np.ndarray:
        shape = [
            sum(factor * math.prod(words[n] for n in used) for used, factor in terms_of(size))
            for size in self.shape
        ]
        return np.broadcast_to(np.array(self.number).astype(self.dtype), shape)


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Callable[..., Any]
    inputs: Sequence[Slot | Fill | str]
    """A string is the name of a constant."""
    results: Sequence[Slot | None]
    """None for one that nothing reads."""
    unsigned: Sequence[int] = ()
    """The inputs that are."""

    def run(self, words: Any, constants: Mapping[str, np.ndarray]) -> None:
        # Copies, since the callable or a traceback may keep them after the buffers are gone.
        inputs = [constants[x] if isinstance(x, str) else x.view(words).copy() for x in self.inputs]
        for number in self.unsigned:
            inputs[number] = inputs[number].view(f"u{inputs[number].itemsize}")
        returned = self.function(*inputs)
        values = returned if isinstance(returned, tuple) else (returned,)
        if len(values) != len(self.results):
            counts = f"{len(values)} results, not {len(self.results)}"
            raise ExecutionError(f"the Python kernel '{self.name}' returned {counts}")
        for slot, value in zip(self.results, map(np.asarray, values), strict=True):
            if slot is None:
                continue
            shape = slot.view(words).shape
            if value.shape != shape or not np.can_cast(value.dtype, slot.dtype, "same_kind"):
                raise ExecutionError(
                    f"the Python kernel '{self.name}' must return {slot.dtype} of shape {shape}, "
                    f"not {value.dtype} of shape {value.shape}"
                )
            slot.view(words)[...] = value


def bind(kernels: Mapping[str, Kernel], attachment: Attachment) -> Bindings:
    constants = constants_of(attachment)

    def callback(kernel: Kernel) -> Any:
        def run(_context: int, words: Any) -> int | None:
            try:
                kernel.run(words, constants)
            except BaseException as error:  # Nothing may unwind through native code.
                return fail_with(error)
            return None

        return _Callback(run)

    callbacks = {symbol: callback(kernel) for symbol, kernel in kernels.items()}
    addresses = {s: ctypes.cast(c, ctypes.c_void_p).value or 0 for s, c in callbacks.items()}
    return Bindings(addresses, keep=callbacks)
