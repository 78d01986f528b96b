"""Who holds each buffer while a function is rewritten.

Placement counts references at compile time. Each live tensor, and each operand of the op at hand,
holds the storage it lies in. Storage is freed where its last holder lets go, and may be written or
given away by a holder that is alone. Only `Kind.COUNTED` storage has holders that are unknown here.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from mlir import ir
from mlir.dialects import memref

from flowir.dialects import mem
from flowir.ir.build import Size
from flowir.support.graphs import post_order


class Kind(Enum):
    BORROWED = auto()
    """An argument or a constant: never written, never freed."""
    LENT = auto()
    """An out-parameter, state, or the buffer that a loop updates: written, but not ours to free."""
    OWNED = auto()
    """A heap buffer that nobody else refers to."""
    COUNTED = auto()
    """One reference to a buffer that may be shared."""
    CHOICE = auto()
    """One of several others, picked at run time. It holds them all, and is never written."""


@dataclass(eq=False)
class Storage:
    """A buffer with all its views."""

    kind: Kind
    buffer: ir.Value | None = None
    what: str = ""
    """What a borrowed buffer is, for remarks."""
    choices: tuple["Storage", ...] = ()
    is_from_loop: bool = False

    def __post_init__(self) -> None:
        self.is_borrowed: bool = self.kind is Kind.BORROWED or (
            self.kind is Kind.CHOICE and all(each.is_borrowed for each in self.choices)
        )
        self._may_be_lent: bool = self.kind is Kind.LENT or any(
            each._may_be_lent for each in self.choices
        )
        self._is_counting = False

    def leaves(self, until: Callable[["Storage"], bool]) -> Iterator["Storage"]:
        """Itself, or all that it may turn out to be. A choice that `until` accepts stays whole."""
        found = post_order([self], lambda each: () if until(each) else each.choices)
        return (each for each in found if each.kind is not Kind.CHOICE or until(each))

    def start_counting(self) -> bool:
        """Prepare for references that outlive the holders known here. False if it cannot be."""
        if self._may_be_lent:
            return False
        for each in post_order([self], lambda each: () if each._is_counting else each.choices):
            each._is_counting = True
            if each.kind is Kind.OWNED:
                each.kind = Kind.COUNTED
        return True


UNDEFINED = Storage(Kind.BORROWED, what="undefined")
"""Where a `tensor.empty` lies: it gets a buffer anew at each use."""


@dataclass(frozen=True, eq=False)
class Placed:
    """Where a tensor lies."""

    type: ir.MemRefType
    """The dense type for it. The buffer of a slice has strides instead."""
    sizes: list[Size]
    buffer: ir.Value | None
    storage: Storage


class Ledger:
    """The number of holders of each storage, on one path through the function."""

    def __init__(self, holders: ChainMap[Storage, int] | None = None) -> None:
        self._holders: ChainMap[Storage, int] = ChainMap() if holders is None else holders

    def fork(self) -> "Ledger":
        """A ledger for one of several paths, whose changes this one does not see."""
        return Ledger(self._holders.new_child())

    def adopt(self, fork: "Ledger") -> None:
        self._holders.update(fork._holders.maps[0])

    def holders(self, storage: Storage) -> int:
        for counts in self._holders.maps:
            if storage in counts:
                return counts[storage]
        return 0

    def hold(self, storage: Storage) -> None:
        work = [storage]
        while work:
            each = work.pop()
            self._holders[each] = count = self.holders(each) + 1
            if count == 1:
                work.extend(each.choices)

    def forget(self, storage: Storage) -> list[Storage]:
        """Take one holder away. Returns the storage that this leaves without any."""
        work, abandoned = [storage], []
        while work:
            each = work.pop()
            self._holders[each] = count = self.holders(each) - 1
            assert count >= 0, "storage was let go of more often than it was held"
            if count == 0:
                abandoned.append(each)
                work.extend(each.choices)
        return abandoned

    def drop(self, storage: Storage) -> None:
        """Take one holder away, and build the frees that follow from it."""
        for each in self.forget(storage):
            if each.kind is Kind.OWNED:
                memref.DeallocOp(each.buffer)
            elif each.kind is Kind.COUNTED:
                mem.ReleaseOp(each.buffer)
