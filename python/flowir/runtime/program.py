"""An artifact's code, linked into this process."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np

from flowir.errors import LoadError
from flowir.runtime import native
from flowir.runtime.artifact import Artifact
from flowir.runtime.buffers import address_of, zeroed_pages
from flowir.runtime.cpu import host_architecture, host_features
from flowir.runtime.loader.linker import Image
from flowir.runtime.state import HostStore, State, Store

CONTEXT_SUFFIX = "_context"
"""After an external kernel's symbol, names the pointer that the kernel gets first."""


def cpu_mismatch(artifact: Artifact) -> str | None:
    """Why this machine cannot run `artifact`, if it cannot."""
    if artifact.architecture != host_architecture():
        return f"it needs an {artifact.architecture} CPU, and this one is {host_architecture()}"
    if missing := [name for name in artifact.features if name not in host_features()]:
        return f"it needs CPU features that this machine lacks: {', '.join(missing)}"
    return None


@cache
def _system_libraries() -> list[ctypes.CDLL]:
    libraries = [native.library]
    for name in ("libm.so.6", "libgcc_s.so.1"):
        with suppress(OSError):
            libraries.append(ctypes.CDLL(name))
    return libraries


class Program:
    """Linked code with its globals, its external kernels and the options of its calls.

    A device target passes the address of its copy of the weights, the functions that its host code
    calls, and the addresses of an allocator's two functions.
    """

    def __init__(
        self,
        artifact: Artifact,
        threads: int,
        weights_address: int | None = None,
        symbols: Mapping[str, int] = {},
        allocator: tuple[int, int] = (0, 0),
    ) -> None:
        if reason := cpu_mismatch(artifact):
            raise LoadError(f"the program cannot run here: {reason}")
        self.artifact = artifact
        self.options = native.Options(threads, *allocator)
        self._bindings = [attachment.bind() for attachment in artifact.attachments]
        self.globals = zeroed_pages(artifact.mutable_bytes)
        """This program's own copy of each mutable `memref.global`."""
        self.globals[:] = artifact.weights[: artifact.mutable_bytes]
        initial = filter(None, (tensor.initial for tensor in artifact.state))
        constants = {symbol: artifact.weights[artifact.globals[symbol] :] for symbol in initial}
        self.store: Store = HostStore(artifact.state, constants)
        self.own_state = State(self.store, self.store.initial()) if artifact.state else None
        self._symbols = {**symbols, **self._external_symbols(), **self._globals(weights_address)}
        self._image = Image(artifact.objects, artifact.architecture, self._resolve)

    def _globals(self, device_address: int | None) -> dict[str, int]:
        mutable = device_address or address_of(self.globals)
        weights = device_address or address_of(self.artifact.weights)
        return {
            name: offset + (mutable if offset < self.globals.size else weights)
            for name, offset in self.artifact.globals.items()
        }

    def _external_symbols(self) -> dict[str, int]:
        symbols = {k: v for bindings in self._bindings for k, v in bindings.symbols.items()}
        contexts = {k: v for bindings in self._bindings for k, v in bindings.contexts.items()}
        bound = dict(symbols)
        for symbol, name in self.artifact.externals.items():
            if name not in symbols:
                raise LoadError(f"no back end provides the external function '{name}'")
            bound[symbol], bound[symbol + CONTEXT_SUFFIX] = symbols[name], contexts.get(name, 0)
        return bound

    def _resolve(self, name: str) -> int:
        if name in self._symbols:
            return self._symbols[name]
        for library in _system_libraries():
            if address := native.address(name, library):
                return address
        raise LoadError(f"the program calls '{name}', which nothing defines")

    def address(self, symbol: str) -> int:
        """Where a function of the program is."""
        return self._image.addresses[symbol]

    @contextmanager
    def profiling(self) -> Iterator[np.ndarray]:
        """Count the calls and the nanoseconds of each kernel, in the rows of the array given."""
        self._profile = np.zeros((len(self.artifact.kernels), 2), np.int64)
        self.options.profile = address_of(self._profile)
        try:
            yield self._profile
        finally:
            self.options.profile = None
