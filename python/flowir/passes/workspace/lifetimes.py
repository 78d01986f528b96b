"""Put a function's ops on one time line, and find when each buffer is live on it."""

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from flowir.analysis import control
from flowir.analysis.aliases import Fate
from flowir.ir import ancestors, terminator
from flowir.memory.layout import Path

_UNDERSTOOD = control.BRANCHES | control.SCOPES | control.LOOPS | control.PARALLEL_LOOPS


@dataclass(frozen=True)
class Lifetime:
    start: int
    end: int
    path: Path
    predecessors: tuple[ir.Value, ...] = ()
    """The loop arguments that may still hold what the same site gave in earlier iterations."""
    parallel_loop: ir.Operation | None = None
    """The loop whose workers each need their own copy."""


class Timeline:
    """Steps for a function's ops. An op that has none of `sites` inside is a single step."""

    def __init__(self, function: ir.Operation, sites: Iterable[ir.Operation]) -> None:
        self._function = function
        self._opened = {outer for site in sites for outer in ancestors(site)}
        self._spans: dict[ir.Operation, tuple[int, int]] = {}
        self._paths: dict[ir.Operation, Path] = {}
        self._blocks: dict[ir.Block, tuple[int, int]] = {}
        self._loops: list[tuple[int, int]] = []
        self._clock = 0
        self._number_region(function.regions[0], ())
        # In this order, one pass over the loops extends a lifetime through overlapping ones.
        self._loops.sort()

    def obstacle(self, site: ir.Operation, fate: Fate) -> str | None:
        """Why the buffers from `site` have no lifetime that can be planned, if so."""
        for outer in self._around(site):
            if outer.name not in _UNDERSTOOD:
                return f"it is inside '{outer.name}', which may run concurrently"
        carriers = self._carriers(site, fate)
        if any(block != block.region.blocks[0] for block in carriers.values()):
            return "it is carried round a loop of cf branches"
        if not all(isinstance(value.type, ir.MemRefType) for value in carriers):
            return "it is carried round a loop in another form than a ranked memref"
        if fate.exposed and (carriers or not fate.frees):
            return "its address may be kept"
        return None

    def lifetime(self, site: ir.Operation, fate: Fate) -> Lifetime:
        """From the first access to the last, and over every loop that an access is repeated by."""
        born, path = self._spans[site][0], self._paths[site]
        uses = fate.accesses + fate.frees if fate.exposed else fate.accesses
        spans = [self._span(op) for op in uses] or [self._spans[site]]
        around = self._around(site)

        carriers = self._carriers(site, fate)
        parallel = next((op for op in reversed(around) if op.name in control.PARALLEL_LOOPS), None)
        # Where iterations coexist, branches in the loop exclude nothing and steps order nothing.
        loops = [block.owner.operation for block in carriers.values()]
        for loop in loops if parallel is None else [*loops, parallel]:
            spans.append(self._spans[loop])
            if loop in around:
                path = min(path, self._paths[loop], key=len)

        start, end = min(span[0] for span in spans), max(span[1] for span in spans)
        for first, last in self._loops:
            if born < first < end and last > start:
                start, end = min(start, first), max(end, last)
        visible = (value for value, block in carriers.items() if born < self._blocks[block][1])
        return Lifetime(start, end, path, tuple(visible), parallel)

    def step(self, op: ir.Operation) -> int:
        return self._span(op)[0]

    def _span(self, op: ir.Operation) -> tuple[int, int]:
        while op not in self._spans:
            op = op.parent
        return self._spans[op]

    def _around(self, site: ir.Operation) -> list[ir.Operation]:
        outer = list(ancestors(site))
        return outer[: outer.index(self._function)]

    def _carriers(self, site: ir.Operation, fate: Fate) -> dict[ir.Value, ir.Block]:
        """The aliases that are arguments of earlier blocks: only a loop leads back to those."""
        born = self._spans[site][0]
        owners = ((alias, alias.owner) for alias in fate.aliases)
        return {
            alias: owner
            for alias, owner in owners
            if isinstance(owner, ir.Block) and self._blocks.get(owner, (born + 1,))[0] <= born
        }

    def _number_region(self, region: ir.Region, path: Path) -> None:
        blocks = control.ordered_blocks(region)
        for block in blocks:
            start = self._clock
            for op in block.operations:
                self._number(op.operation, path)
            self._blocks[block] = (start, self._clock)
        for block in blocks if len(blocks) > 1 else ():
            start, end = self._blocks[block]
            targets = (self._blocks[target][0] for target in terminator(block).successors)
            self._loops += [(target, end) for target in targets if target <= start]

    def _number(self, op: ir.Operation, path: Path) -> None:
        start = self._clock
        self._clock += 1
        if op in self._opened:
            for way, region in enumerate(op.regions):
                branches = op.name in control.BRANCHES
                self._number_region(region, (*path, (start, way)) if branches else path)
            if op.name not in control.BRANCHES | control.SCOPES:
                self._loops.append((start, self._clock))
        self._spans[op] = (start, self._clock)
        self._paths[op] = path
