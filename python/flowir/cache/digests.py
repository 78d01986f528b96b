"""Digests of values and of files. Weights are most of a lookup's time, hence BLAKE3."""

import os

from blake3 import blake3


def digest(*parts: object) -> str:
    """Of strings, numbers and the like, whose `repr` says all about them."""
    return blake3(ascii(parts).encode()).hexdigest()


def file_digest(path: str | os.PathLike[str]) -> str:
    return blake3().update_mmap(path).hexdigest()
