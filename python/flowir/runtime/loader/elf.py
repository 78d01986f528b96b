"""Read the parts of a 64-bit, little-endian ELF object file that linking it needs."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

_SYMBOL_TABLE, _RELOCATIONS, _NO_BITS = 2, 4, 8
_WRITABLE, _ALLOCATED = 1, 2


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def is_writable(self) -> bool:
        return bool(self.flags & _WRITABLE)


class Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    """0 if another file defines it."""
    value: int


class Relocation(NamedTuple):
    section: int
    offset: int
    type: int
    symbol: Symbol
    addend: int


@dataclass
class ObjectFile:
    """The sections that are loaded, by number, and what refers to or into them."""

    sections: dict[int, Section]
    contents: dict[int, bytes]
    symbols: list[Symbol]
    relocations: list[Relocation]


def read_object(data: bytes) -> ObjectFile:
    """Parse an object file that LLVM wrote."""
    (table,) = struct.unpack_from("<Q", data, 0x28)
    count, names = struct.unpack_from("<HH", data, 0x3C)
    sections = [
        Section(*struct.unpack_from("<IIQQQQIIQQ", data, table + 64 * n)) for n in range(count)
    ]

    def body(section: Section) -> bytes:
        if section.type == _NO_BITS:
            return bytes(section.size)
        return data[section.offset : section.offset + section.size]

    def string(strings: int, position: int) -> str:
        start = sections[strings].offset + position
        return data[start : data.index(0, start)].decode()

    # Nothing unwinds through generated code, so its unwind tables stay behind.
    loaded = {
        number: section
        for number, section in enumerate(sections)
        if section.flags & _ALLOCATED and string(names, section.name) != ".eh_frame"
    }
    symbols = [
        Symbol(string(section.link, name), info >> 4 != 0, where, value)
        for section in sections
        if section.type == _SYMBOL_TABLE
        for name, info, _, where, value, _ in struct.iter_unpack("<IBBHQQ", body(section))
    ]
    relocations = [
        Relocation(section.info, offset, type, symbols[symbol], addend)
        for section in sections
        if section.type == _RELOCATIONS and section.info in loaded
        for offset, type, symbol, addend in struct.iter_unpack("<QIIq", body(section))
    ]
    contents = {number: body(section) for number, section in loaded.items()}
    return ObjectFile(loaded, contents, symbols, relocations)
