"""The relocations of position-independent code in the small code model, for each architecture."""

import struct
from collections.abc import Callable
from typing import NamedTuple


class Site(NamedTuple):
    """A place to patch. All but `offset` are addresses, with the addend added."""

    image: memoryview
    offset: int
    place: int
    target: int
    slot: int
    """Where the target's address is stored."""
    callable: int
    """The target if a call can reach it, or else a stub that jumps there."""


class Architecture(NamedTuple):
    stub: bytes
    """Eight bytes of code that jump to the address stored right after them."""
    relocations: dict[int, Callable[[Site], None]]


def _store(site: Site, layout: str, value: int) -> None:
    struct.pack_into(layout, site.image, site.offset, value)


def _absolute(site: Site) -> None:
    _store(site, "<Q", site.target)


def _relative_32(site: Site) -> None:
    _store(site, "<i", site.target - site.place)


def _relative_64(site: Site) -> None:
    _store(site, "<q", site.target - site.place)


def _relative_slot(site: Site) -> None:
    _store(site, "<i", site.slot - site.place)


X86_64 = Architecture(
    stub=bytes.fromhex("ff2502000000cccc"),  # jmp *2(%rip)
    relocations={
        1: _absolute,  # R_X86_64_64
        2: _relative_32,  # PC32
        4: lambda site: _store(site, "<i", site.callable - site.place),  # PLT32
        9: _relative_slot,  # GOTPCREL
        24: _relative_64,  # PC64
        41: _relative_slot,  # GOTPCRELX
        42: _relative_slot,  # REX_GOTPCRELX
    },
)


def _set_field(site: Site, value: int, width: int, shift: int) -> None:
    (instruction,) = struct.unpack_from("<I", site.image, site.offset)
    mask = (1 << width) - 1
    _store(site, "<I", instruction & ~(mask << shift) | (value & mask) << shift)


def _page(site: Site, address: int) -> None:
    pages = (address >> 12) - (site.place >> 12)
    if not -(1 << 20) <= pages < 1 << 20:
        raise struct.error("a page is out of reach")
    _set_field(site, pages, 2, 29)
    _set_field(site, pages >> 2, 19, 5)


def _page_offset(scale: int) -> Callable[[Site], None]:
    return lambda site: _set_field(site, (site.target & 0xFFF) >> scale, 12, 10)


def _branch(site: Site) -> None:
    words = (site.callable - site.place) >> 2
    if not -(1 << 25) <= words < 1 << 25:
        raise struct.error("a branch is out of reach")
    _set_field(site, words, 26, 0)


AARCH64 = Architecture(
    stub=struct.pack("<II", 0x58000050, 0xD61F0200),  # ldr x16, .+8; br x16
    relocations={
        257: _absolute,  # R_AARCH64_ABS64
        260: _relative_64,  # PREL64
        261: _relative_32,  # PREL32
        275: lambda site: _page(site, site.target),  # ADR_PREL_PG_HI21
        277: _page_offset(0),  # ADD_ABS_LO12_NC
        278: _page_offset(0),  # LDST8_ABS_LO12_NC
        282: _branch,  # JUMP26
        283: _branch,  # CALL26
        284: _page_offset(1),  # LDST16_ABS_LO12_NC
        285: _page_offset(2),  # LDST32_ABS_LO12_NC
        286: _page_offset(3),  # LDST64_ABS_LO12_NC
        299: _page_offset(4),  # LDST128_ABS_LO12_NC
        311: lambda site: _page(site, site.slot),  # ADR_GOT_PAGE
        312: lambda site: _set_field(site, (site.slot & 0xFFF) >> 3, 12, 10),  # LD64_GOT_LO12_NC
    },
)

ARCHITECTURES = {"x86_64": X86_64, "aarch64": AARCH64}
