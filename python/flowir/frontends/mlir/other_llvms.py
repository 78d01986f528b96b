"""Keep our LLVM apart from another in the same process, such as torch-mlir's.

GCC marks some of LLVM's constants as unique in the process, and glibc then gives the library that
loads second the constants of the first, whatever their versions. Ours would call `ockfile` for
`memcpy`, and a newer one would read the properties of float types past their end.
"""

import ctypes
import mmap
import os
import struct
import sys
from pathlib import Path

import mlir.ir  # noqa: F401  (It loads our LLVM.)
import numpy as np

from flowir.runtime.loader.elf import Section

_LIBCALL_NAMES = b"_ZN4llvm5RTLIB19RuntimeLibcallsInfo34RuntimeLibcallImplNameTableStorageE"
_RELOCATIONS, _DYNAMIC_SYMBOLS, _UNIQUE = 4, 11, 10
_SYMBOL = np.dtype(
    {
        "names": ["name", "info", "value"],
        "formats": ["u4", "u1", "u8"],
        "offsets": [0, 4, 8],
        "itemsize": 24,
    }
)
_RELOCATION = np.dtype([("offset", "u8"), ("type", "u4"), ("symbol", "u4"), ("addend", "i8")])


class _LinkMap(ctypes.Structure):
    """The start of what a handle of `dlopen` points to."""

    _fields_ = (("base", ctypes.c_size_t), ("path", ctypes.c_char_p))


def protect_our_llvm() -> None:
    """Undo the effect of another LLVM that was loaded before ours."""
    # Its float semantics stay: newer ones only add fields, and attributes may point to them.
    use_own_definitions("libLLVM.so", _LIBCALL_NAMES)


def use_own_definitions(library: str, prefix: bytes) -> None:
    """Point a loaded library's references to its unique symbols with `prefix` at its own."""
    if sys.platform != "linux":
        return
    loaded = _LinkMap.from_address(ctypes.CDLL(library, os.RTLD_NOLOAD)._handle)
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for place, target in _references(Path(os.fsdecode(loaded.path)), prefix):
        pointer = ctypes.c_size_t.from_address(loaded.base + place)
        if pointer.value != loaded.base + target:
            page = ctypes.addressof(pointer) & -mmap.PAGESIZE
            if protect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE) == 0:
                pointer.value = loaded.base + target


def _references(path: Path, prefix: bytes) -> list[tuple[int, int]]:
    """Where the library keeps such an address, and what it should be, from the library's base."""
    file = np.memmap(path, np.uint8, "r")
    (table,) = struct.unpack_from("<Q", file.data, 0x28)
    (count,) = struct.unpack_from("<H", file.data, 0x3C)
    sections = [
        Section(*struct.unpack_from("<IIQQQQIIQQ", file.data, table + 64 * n)) for n in range(count)
    ]

    def body(section: Section) -> np.ndarray:
        return np.asarray(file[section.offset : section.offset + section.size])

    symbol_table = next(section for section in sections if section.type == _DYNAMIC_SYMBOLS)
    symbols, names = body(symbol_table).view(_SYMBOL), body(sections[symbol_table.link])
    wanted = [
        number
        for number in np.flatnonzero(symbols["info"] >> 4 == _UNIQUE)
        if names[symbols["name"][number] :][: len(prefix)].tobytes() == prefix
    ]
    references = []
    for section in (section for section in sections if section.type == _RELOCATIONS):
        entries = body(section).view(_RELOCATION)
        for place, _, number, addend in entries[np.isin(entries["symbol"], wanted)].tolist():
            references.append((place, int(symbols["value"][number]) + addend))
    return references
