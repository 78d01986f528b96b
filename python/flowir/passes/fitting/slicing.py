"""Run chains of dispatches slice by slice, so that what passes between them is never whole."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from mlir import ir

from flowir.analysis.control import blocks_of
from flowir.ir import Pass, run_pipeline, walk
from flowir.ir.savings import Saving, record_saving
from flowir.passes.fitting.chains import Chain, is_far
from flowir.passes.fitting.loops import Loop
from flowir.passes.fitting.search import choose_chains
from flowir.passes.fitting.timeline import Program, Timeline
from flowir.passes.flow import finishing_passes


@dataclass(frozen=True)
class SliceDispatches(Pass, flag="slice-dispatches", needs="executables"):
    """Run chains of dispatches in loops over slices of a batch, of tokens or of image rows.

    Of the ways to keep the live tensors within `budget`, it takes the one that should add the least
    time; if there is none, the one that comes nearest. A slice has the halo that windows need. The
    results that are read after a loop are assembled in it, over an input that dies there if one has
    the same rows. With `cache-bytes`, it also slices where that keeps large tensors in the cache.
    """

    budget: int | None = field(default=None, metadata={"help": "most bytes of live tensors"})
    cache_bytes: int = field(default=0, metadata={"help": "the size of the cache"})

    def run(self, op: ir.Operation) -> None:
        slice_dispatches(op, self.budget, self.cache_bytes, {})


def slice_dispatches(
    module: ir.Operation, budget: int | None, cache_bytes: int, scratch: Mapping[str, int]
) -> bool:
    """Returns whether the live tensors should now fit `budget`."""
    results = (op.results[0] for op in walk(module, "flow.dispatch"))
    if budget is None and not any(is_far(result, cache_bytes) for result in results):
        return True
    program, most = Program(module, scratch), math.inf if budget is None else budget
    before = len(program.symbols)
    fits = [
        _slice_block(program, function, block, most, cache_bytes)
        for function in program.functions()
        for block in blocks_of(function)
    ]
    if len(program.symbols) > before:
        run_pipeline(module, finishing_passes())
    return all(fits)


def _slice_block(
    program: Program,
    function: ir.Operation,
    block: ir.Block,
    budget: float,
    cache_bytes: int,
    is_slice: bool = False,
) -> bool:
    timeline = Timeline(program, function, block)
    inner = [(each, held, False) for each, held in timeline.inner_blocks()]
    chains = choose_chains(timeline, budget, cache_bytes)
    sliced = {step for chain in chains for step in range(chain.start, chain.end + 1)}
    loops = [Loop(chain) for chain in chains]
    for chain in chains:
        record_saving(function, _saving(chain))
    replaced: dict[ir.Value, ir.Value] = {}
    for chain, loop in zip(chains, loops):
        body = loop.make(replaced)
        if loop.peak > budget and not is_slice:  # One image of a batch may need slicing in turn.
            inner.append((body, loop.peak - chain.least_peak, True))
    for loop in reversed(loops):
        loop.erase_members()
    outside = (live for step, live in enumerate(timeline.live) if step not in sliced)
    fits = [
        _slice_block(program, function, each, budget - held, cache_bytes, is_new)
        for each, held, is_new in inner
    ]
    return all(fits) and max([*outside, *(loop.peak for loop in loops if is_slice), 0]) <= budget


def _saving(chain: Chain) -> Saving:
    members, span = list(reversed(chain.members)), chain.span
    count = f"{len(members)} dispatches run" if len(members) > 1 else "a dispatch runs"
    slices = "slices" if span.is_open else f"{chain.trips} slices"
    text = f"{count} in {slices} of {span.size} along axis {span.axis} of {chain.root.type}"
    if span.is_open:
        return Saving("sliced", text, members)
    return Saving(
        "sliced", text, members, max(round(chain.extra_work), 0), round(chain.extra_bytes)
    )
