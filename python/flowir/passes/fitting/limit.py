"""Meet a memory limit by trials, and refuse a program that cannot meet it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from mlir import ir

from flowir.errors import CompileError
from flowir.ir import Pass, Pipeline, run_pipeline, symbols
from flowir.ir.editing import duplicate
from flowir.ir.functions import is_entry
from flowir.ir.queries import fingerprint
from flowir.ir.remarks import explaining
from flowir.ir.savings import memory_limit
from flowir.passes.fitting.pieces import feed_in_pieces
from flowir.passes.fitting.recompute import recompute_values
from flowir.passes.fitting.slicing import slice_dispatches
from flowir.passes.workspace.contract import Workspace, workspace_of
from flowir.passes.workspace.report import build_report

_TRIALS = 4
_MOST_HOLDERS = 6


class _Means(NamedTuple):
    budget: int = 0
    recomputes: bool = False
    slices: bool = False


def fit(module: ir.Operation, cache_bytes: int, rest: Pipeline) -> None:
    """Slice and recompute until the passes in `rest` plan workspaces within the module's limit."""
    limit = memory_limit(module)
    if limit is None:
        slice_dispatches(module, None, cache_bytes, {})
    else:
        trials = _Trials(module, limit, cache_bytes, rest)
        trials.apply(module, trials.best())


class _Trials:
    """The passes see only tensors. What kernels ask for, and a plan's gaps, show in a trial."""

    def __init__(self, module: ir.Operation, limit: int, cache_bytes: int, rest: Pipeline) -> None:
        self._module, self._limit, self._cache_bytes, self._rest = module, limit, cache_bytes, rest
        self._scratch: dict[str, int] = {}
        self._sizes: dict[_Means, float] = {}
        self._known: dict[bytes, float] = {}
        self._exhausted: set[bool] = set()
        """With or without recomputing, that no lower budget would change anything."""

    def best(self) -> _Means:
        """The first that meet the limit, from the cheapest on. Or else those that came nearest."""
        limit = self._limit
        if self._size(_Means()) > limit and self._size(_Means(limit, recomputes=True)) > limit:
            recomputing_changes = len(self._known) > 1
            for recomputes in sorted({False, recomputing_changes}):
                self._lower_budget(recomputes)
        return min(self._sizes, key=lambda means: max(self._sizes[means], limit))

    def _lower_budget(self, recomputes: bool) -> None:
        budget = limit = self._limit
        for number in range(_TRIALS):
            if min(self._sizes.values()) > limit and recomputes not in self._exhausted:
                excess = self._size(_Means(budget, recomputes, slices=True)) - limit
                # The steps grow, since a plan changes only now and then as its budget falls.
                budget = int(max(budget - max(excess, limit / 64) * 2**number, 0))

    def apply(self, module: ir.Operation, means: _Means) -> None:
        if means.recomputes:
            recompute_values(module, means.budget, self._scratch)
        if means.slices:
            feed_in_pieces(module, means.budget, self._scratch)
        budget = means.budget if means.slices else None
        if not slice_dispatches(module, budget, self._cache_bytes, self._scratch):
            self._exhausted.add(means.recomputes)

    def _size(self, means: _Means) -> float:
        """Of the largest workspace."""
        if means not in self._sizes:
            copy = duplicate(self._module)
            with explaining(()):
                self.apply(copy.operation, means)
                if (key := fingerprint(copy.operation)) not in self._known:
                    self._known[key] = self._planned(copy.operation)
            self._sizes[means] = self._known[key]
        return self._sizes[means]

    def _planned(self, module: ir.Operation) -> float:
        run_pipeline(module, self._rest)
        functions = {name: op for name, op in symbols(module).items() if op.name == "func.func"}
        sizes = {name: (workspace_of(op) or Workspace(0)).bytes for name, op in functions.items()}
        if not self._known:
            kernels = (name for name, op in functions.items() if "flow.kernel" in op.attributes)
            self._scratch = {name: sizes[name] or 0 for name in kernels}
        entries = [sizes[name] for name, op in functions.items() if is_entry(op)]
        return max((math.inf if size is None else size for size in entries), default=0)


@dataclass(frozen=True)
class CheckMemoryLimit(Pass, flag="check-memory-limit", needs="buffers"):
    """Refuse a module in which a workspace may be larger than `flowir.memory_limit`.

    The error gives the size, and the tensors that are live at the peak, or the dimensions that
    have no bound.
    """

    def run(self, op: ir.Operation) -> None:
        if (limit := memory_limit(op)) is None:
            return
        for name, function in build_report(op)["functions"].items():
            size = function["workspace_bytes"]
            if size is None or size > limit:
                refusal = f"@{name} does not fit a memory limit of {limit:,} bytes"
                raise CompileError(f"{refusal}: {_cause(function)}")


def _cause(function: dict[str, Any]) -> str:
    if (size := function["workspace_bytes"]) is None:
        names = ", ".join(function["unbounded_dimensions"]) or "its integer arguments"
        return f"its workspace grows with {names}, and slicing does not stop that; give bounds"
    peak = sorted((b for b in function["buffers"] if b["at_peak"]), key=lambda b: -b["bytes"])
    lines = [
        f"  {buffer['bytes']:,} bytes: {buffer['type'] or 'scratch'}"
        + (f", in {buffer['location']}" if buffer["location"] else "")
        for buffer in peak[:_MOST_HOLDERS]
    ]
    if len(peak) > _MOST_HOLDERS:
        lines.append(f"  and {len(peak) - _MOST_HOLDERS} smaller ones")
    return "\n".join([f"the least workspace found is {size:,} bytes. At its peak it holds", *lines])
