"""Link object files in memory, so that running a program needs no system tool and no LLVM."""

import mmap
import os
import struct
from collections.abc import Callable, Sequence

from flowir.errors import LoadError
from flowir.runtime import native
from flowir.runtime.buffers import address_of, zeroed_pages
from flowir.runtime.loader.elf import Symbol, read_object
from flowir.runtime.loader.relocations import ARCHITECTURES, Site

_STUB_BYTES = 16  # A jump, then the address that it and any load through the GOT read.


class Layout:
    """Object files laid out as one image: stubs, code and constants, then writable data."""

    def __init__(self, objects: Sequence[bytes], architecture: str) -> None:
        self._architecture = ARCHITECTURES[architecture]
        self._files = [read_object(data) for data in objects]
        names = [r.symbol.name for f in self._files for r in f.relocations if r.symbol.is_global]
        self._stubs = {name: _STUB_BYTES * n for n, name in enumerate(dict.fromkeys(names))}
        self._starts: dict[tuple[int, int], int] = {}
        self.size = _STUB_BYTES * len(self._stubs)
        self._place_sections(writable=False)
        self.size = self.code_size = self.size + -self.size % mmap.PAGESIZE
        self._place_sections(writable=True)
        self.definitions = {
            symbol.name: self._starts[number, symbol.section] + symbol.value
            for number, file in enumerate(self._files)
            for symbol in file.symbols
            if symbol.is_global and symbol.section
        }
        """The offset in the image of each global symbol."""

    def _place_sections(self, writable: bool) -> None:
        for number, file in enumerate(self._files):
            for index, section in file.sections.items():
                if section.is_writable == writable:
                    start = self.size + -self.size % max(section.alignment, 1)
                    self._starts[number, index] = start
                    self.size = start + section.size

    def write(self, image: memoryview, base: int, resolve: Callable[[str], int]) -> None:
        """Fill `image`, which is to run at `base`. `resolve` finds what no file defines."""
        addresses = {name: base + offset for name, offset in self.definitions.items()}
        for name, offset in self._stubs.items():
            if name not in addresses:
                addresses[name] = resolve(name)
            struct.pack_into("<8sQ", image, offset, self._architecture.stub, addresses[name])

        def locate(number: int, symbol: Symbol) -> tuple[int, int, int]:
            if not symbol.is_global:
                target = base + self._starts[number, symbol.section] + symbol.value
                return target, 0, target
            target, stub = addresses[symbol.name], base + self._stubs[symbol.name]
            return target, stub + 8, target if symbol.name in self.definitions else stub

        for number, file in enumerate(self._files):
            for index, contents in file.contents.items():
                start = self._starts[number, index]
                image[start : start + len(contents)] = contents
            for section, offset, kind, symbol, addend in file.relocations:
                offset += self._starts[number, section]
                target, slot, callee = locate(number, symbol)
                site = Site(
                    image, offset, base + offset, target + addend, slot + addend, callee + addend
                )
                try:
                    self._architecture.relocations[kind](site)
                except (KeyError, struct.error):
                    raise LoadError(f"cannot apply relocation {kind} to '{symbol.name}'") from None


class Image:
    """Linked code in this process, which is unmapped when this object is collected."""

    def __init__(
        self, objects: Sequence[bytes], architecture: str, resolve: Callable[[str], int]
    ) -> None:
        layout = Layout(objects, architecture)
        self._memory = zeroed_pages(layout.size)
        base = address_of(self._memory)
        layout.write(self._memory.data, base, resolve)
        if error := native.seal_code(base, layout.code_size):
            raise LoadError(f"cannot make code executable: {os.strerror(error)}")
        self.addresses = {name: base + offset for name, offset in layout.definitions.items()}
