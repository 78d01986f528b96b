"""Load the kernels that a back end compiled from C."""

import _ctypes
import ctypes
import tempfile
import weakref

from flowir.errors import LoadError
from flowir.runtime.attachments import Attachment, Bindings
from flowir.runtime.buffers import address_of
from flowir.runtime.native import address

_free = ctypes.CDLL(None).free
_free.restype, _free.argtypes = None, [ctypes.c_void_p]


def _unload(handle: int, contexts: list[int]) -> None:
    for context in contexts:
        _free(context)
    _ctypes.dlclose(handle)


def bind(attachment: Attachment) -> Bindings:
    # The dynamic loader reads only files. The mapping outlives the name.
    with tempfile.NamedTemporaryFile(prefix="flowir-", suffix=".so") as file:
        file.write(attachment.blobs["library"])
        file.flush()
        try:
            library = ctypes.CDLL(file.name)
        except OSError as error:
            raise LoadError(f"the back end '{attachment.name}' cannot be loaded: {error}") from None
    tables: list[object] = []
    owned: list[int] = []
    bindings = Bindings({}, {}, keep=(library, tables, attachment))
    weakref.finalize(library, _unload, library._handle, owned).atexit = False
    for symbol, kernel in attachment.metadata["kernels"].items():
        name = kernel["name"]
        bindings.symbols[symbol] = address(name, library)
        if not bindings.symbols[symbol]:
            raise LoadError(f"the back end '{attachment.name}' defines no function '{name}'")
        constants = [address_of(attachment.blobs[constant]) for constant in kernel["constants"]]
        tables.append(table := (ctypes.c_void_p * len(constants))(*constants))
        bindings.contexts[symbol] = ctypes.addressof(table)
        if load := address(f"{name}_load", library):
            context = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(load)(table)
            if not context:
                raise LoadError(f"'{name}_load' of the back end '{attachment.name}' failed")
            owned.append(context)
            bindings.contexts[symbol] = context
    return bindings
