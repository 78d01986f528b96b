"""Keep Ctrl-C from getting lost between Python and MLIR.

An exception that is raised as C++ calls back, in a finalizer, or while ctypes converts an argument
is dropped or turned into another. So it is remembered, and raised again where that is safe.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_raised: list[BaseException] = []
_is_watching = False


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def raise_if_interrupted() -> None:
    if _raised and _is_main_thread():
        raise _raised[0]


@contextmanager
def interruptible() -> Iterator[None]:
    """If the handler of SIGINT raises inside the block, that is what the block raises."""
    global _is_watching
    if _is_watching or not _is_main_thread():
        yield
        return
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except BaseException as error:
            _raised.append(error)
            # C++ calls back into this package, and must not get half an answer.
            if frame is None or frame.f_globals.get("__package__") != __package__:
                raise

    signal.signal(signal.SIGINT, handle)
    _is_watching = True
    try:
        yield
    finally:
        _is_watching, interrupts = False, _raised
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, previous)
        if interrupts:
            first = interrupts[0]
            interrupts.clear()
            raise first from None
