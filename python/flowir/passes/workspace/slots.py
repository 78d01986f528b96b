"""Decide which of a function's allocations and calls get a slot in its workspace, and how large."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from mlir import ir

from flowir.analysis.aliases import Aliasing, Fate
from flowir.ir.functions import callee_name, is_public
from flowir.ir.values import element_bytes
from flowir.memory.layout import Request
from flowir.passes.workspace.contract import ALIGNMENT
from flowir.passes.workspace.lifetimes import Lifetime, Timeline
from flowir.passes.workspace.needs import Need
from flowir.passes.workspace.shapes import Shapes, bounds_of
from flowir.symbolic.evaluation import greatest, upper_bound
from flowir.symbolic.sizes import Size, as_size, maximum, round_up

MAX_WORKERS = "flow.max_workers"

# A size that the program itself limits, as `min(n, 256)` does, is reserved in full up to here,
# or up to the memory limit.
_SMALL = 1 << 20
# No machine has this much: bounds that allow it are better served by a plan from the shapes.
_UNAVAILABLE = 1 << 48


@dataclass(frozen=True)
class Slot:
    """Bytes for one `memref.alloc`, or for the workspace of one call."""

    site: ir.Operation
    fate: Fate
    lifetime: Lifetime
    size: Size
    """Of one copy."""
    lower_bound: Size
    """What is live in one copy at most; less than `size` if a callee's plan has gaps."""
    alignment: int
    workers: int

    @property
    def generations(self) -> int:
        return len(self.lifetime.predecessors) + 1

    def request(self, size: Size) -> Request:
        life = self.lifetime
        return Request(life.start, life.end, size * (self.generations * self.workers), life.path)


class SlotFinder:
    """Sorts one function's sites into `slots` and those that stay on the `heap`, with a reason."""

    def __init__(
        self,
        function: ir.Operation,
        sites: list[ir.Operation],
        shapes: Callable[[], Shapes],
        aliasing: Aliasing,
        needs: Mapping[str, Need],
        threads: int,
        limit: int | None,
    ) -> None:
        self._function, self._shapes, self._aliasing = function, shapes, aliasing
        self._needs, self._threads = needs, threads
        self._is_entry, self._is_bounded = is_public(function), bool(bounds_of(function))
        self._small = max(_SMALL, limit or 0)
        self._limits: dict[Size, Size] = {}
        self.timeline = Timeline(function, sites)
        self.heap: dict[ir.Operation, str | None] = {}
        fates = {
            site: Fate(accesses=[site]) if site.name == "func.call" else aliasing.fate(site.result)
            for site in sites
        }
        found = {site: self._slot(site, fate) for site, fate in fates.items()}
        self.heap.update((site, why) for site, why in found.items() if not isinstance(why, Slot))
        self._keep_frees_whole(fates)
        slots = [
            slot for site, slot in found.items() if isinstance(slot, Slot) and site not in self.heap
        ]
        self.alignment = max((slot.alignment for slot in slots), default=ALIGNMENT)
        self.slots = [
            replace(
                slot,
                size=round_up(slot.size, self.alignment),
                lower_bound=round_up(slot.lower_bound, ALIGNMENT),
            )
            for slot in slots
        ]

    def _slot(self, site: ir.Operation, fate: Fate) -> Slot | str | None:
        """The site's slot, or why it has none. A result needs no reason."""
        if fate.returned:
            return None
        if fate.given_away:
            return "its ownership is shared or passed on"
        need = self._call_need(site) if site.name == "func.call" else self._buffer_need(site)
        if isinstance(need, str):
            return need
        if obstacle := self.timeline.obstacle(site, fate):
            return obstacle
        size = self._reserved(site, need.size)
        if size is None:
            return "its size does not follow from the shapes of the arguments"
        lifetime = self.timeline.lifetime(site, fate)
        if size.high == 0 or lifetime.predecessors or fate.exposed:
            size = maximum(size, 1)  # Buffers that are told apart by address need one each.
        least = size
        if need.lower_bound is not need.size:
            least = self._reserved(site, need.lower_bound) or size
        workers = 1
        if (loop := lifetime.parallel_loop) is not None:
            limit = loop.attributes[MAX_WORKERS].value if MAX_WORKERS in loop.attributes else 0
            workers = min(limit, self._threads) if limit > 0 else self._threads
        return Slot(site, fate, lifetime, size, least, need.alignment, workers)

    def _buffer_need(self, alloc: ir.Operation) -> Need | str:
        type = alloc.result.type
        if type != ir.MemRefType.get(type.shape, type.element_type):
            return "it has a layout or a memory space"
        element = element_bytes(type.element_type)
        if element is None:
            return "the size of its elements is not known"
        shape = type.shape if type.has_static_shape else self._shapes().of(alloc.result)
        # A dimension may be negative for shapes with which the allocation is never reached.
        size = math.prod((maximum(extent, 0) for extent in shape), start=as_size(element))
        asked = alloc.attributes["alignment"].value if "alignment" in alloc.attributes else 1
        if asked & (asked - 1):
            return "its alignment is not a power of two"
        natural = element & -element  # The most that loads of an element may assume.
        return Need(size, size, max(ALIGNMENT, asked, natural))

    def _call_need(self, call: ir.Operation) -> Need:
        need = self._needs[callee_name(call)]
        if need.size.constant is not None and need.lower_bound.constant is not None:
            return need
        size, lower_bound = self._shapes().at_call(call, [need.size, need.lower_bound])
        return Need(size, lower_bound, need.alignment)

    def _reserved(self, site: ir.Operation, size: Size) -> Size | None:
        """Enough for every time that `site` runs, in terms of the function's arguments."""
        if size.constant is not None:
            return size
        enough = None if size.uses_data and size.high > self._small else upper_bound(size)
        if enough is None:
            return None
        if enough.constant is None:
            enough = self._shapes().when_reached(site, maximum(enough, 0))
        if not self._is_entry:
            return maximum(enough, 0)  # Exact, since each caller knows its own shapes best.
        if enough not in self._limits:
            limit = greatest(enough)
            is_fixed = limit <= (_UNAVAILABLE if self._is_bounded else self._small)
            self._limits[enough] = maximum(int(limit), 0) if is_fixed else enough
        return self._limits[enough]

    def _keep_frees_whole(self, fates: Mapping[ir.Operation, Fate]) -> None:
        """A dealloc can only go if everything that it may free moves to the workspace."""
        freed: dict[ir.Operation, list[ir.Operation]] = {}
        for site, fate in fates.items():
            for free in fate.frees:
                freed.setdefault(free, []).append(site)
        if all(free.operands[0] == sites[0].result for free, sites in freed.items()):
            return
        staying = list(self._aliasing.foreign_frees(self._function))
        staying += [free for site in self.heap for free in fates[site].frees]
        while staying:
            for site in freed.pop(staying.pop(), ()):
                if site not in self.heap:
                    self.heap[site] = "it is freed at the same place as a buffer from the heap"
                    staying += fates[site].frees
