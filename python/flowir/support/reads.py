"""The files that a source names, such as its external weights, for whoever must know of them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Stamp = tuple[int, ...]
_reads: ContextVar[dict[str, Stamp] | None] = ContextVar("reads", default=None)


def stamp(path: str) -> Stamp:
    """What changes when a file is written or replaced."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def note_read(path: str | os.PathLike[str]) -> None:
    """Call this before reading a file, with the path by which the source names it."""
    if (reads := _reads.get()) is not None and (name := os.path.abspath(path)) not in reads:
        reads[name] = stamp(name)


@contextmanager
def recording_reads() -> Iterator[dict[str, Stamp]]:
    """Each file that is noted inside the block, as it was when it was first noted."""
    reads: dict[str, Stamp] = {}
    token = _reads.set(reads)
    try:
        yield reads
    finally:
        _reads.reset(token)
