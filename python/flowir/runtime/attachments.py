"""Code and data of external back ends, which travel in an artifact and are bound when it loads."""

import ctypes
import importlib
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from flowir.errors import ExecutionError, LoadError
from flowir.runtime.buffers import ALIGNMENT, address_of, zeroed_pages


@dataclass
class Bindings:
    """What a loader gives: native functions by the names that the program calls them by.

    An external kernel is `const char *kernel(void *context, const int64_t *words)`, and returns
    null or the cause of its failure.
    """

    symbols: dict[str, int]
    contexts: dict[str, int] = field(default_factory=dict)
    keep: object = None
    """Whatever must stay alive for the addresses to be valid."""


@dataclass(frozen=True)
class Attachment:
    """What one back end needs at run time."""

    name: str
    loader: "str | Callable[[Attachment], Bindings]"
    """`module:function`, in a module that does not import MLIR. A callable cannot be saved."""
    metadata: dict[str, Any] = field(default_factory=dict)
    blobs: Mapping[str, Any] = field(default_factory=dict)
    """Bytes or arrays. The loader sees each as a read-only, aligned array of bytes."""

    def bind(self) -> Bindings:
        """Run the loader."""
        loader = self.loader
        if isinstance(loader, str):
            module, _, function = loader.partition(":")
            try:
                loader = getattr(importlib.import_module(module), function)
            except (ImportError, AttributeError) as error:
                raise LoadError(f"the back end '{self.name}' cannot be loaded: {error}") from error
        assert callable(loader)
        return loader(self)

    def with_byte_blobs(self) -> "Attachment":
        """The same, with its blobs as a loader sees them."""
        return replace(self, blobs={name: _as_bytes(blob) for name, blob in self.blobs.items()})


def _as_bytes(blob: Any) -> np.ndarray:
    if isinstance(blob, np.ndarray):
        data = np.ascontiguousarray(blob).reshape(-1).view(np.uint8)
    else:
        data = np.frombuffer(blob, np.uint8)
    if address_of(data) % ALIGNMENT:
        aligned = zeroed_pages(data.size)
        aligned[:] = data
        data = aligned
    data.flags.writeable = False
    return data


_pending: dict[int, tuple[BaseException, object]] = {}
_tokens = itertools.count()


def fail_with(exception: BaseException) -> int:
    """What a kernel written in Python returns, so that the call raises `exception`."""
    token = next(_tokens)
    message = ctypes.create_string_buffer(b"\x01%d" % token)
    _pending[token] = (exception, message)
    return ctypes.addressof(message)


def error_for(message: bytes) -> BaseException:
    """The exception that a failed native call stands for."""
    token = re.fullmatch(rb"\x01(\d+)", message)
    if token and int(token[1]) in _pending:
        return _pending.pop(int(token[1]))[0]
    return ExecutionError(message.decode(errors="replace"))
