"""Follow a buffer through views, control flow and calls, to all that is done with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from mlir import ir

from flowir.analysis import control
from flowir.analysis.calls import CallGraph
from flowir.ir import walk
from flowir.ir.functions import callee_name, has_body

_VIEWS = frozenset(
    {
        "arith.select",
        "builtin.unrealized_conversion_cast",
        "mem.slice",
        "mem.view",
        "mem.wrap",
        "memref.assume_alignment",
        "memref.cast",
        "memref.collapse_shape",
        "memref.expand_shape",
        "memref.extract_strided_metadata",
        "memref.memory_space_cast",
        "memref.reinterpret_cast",
        "memref.reshape",
        "memref.subview",
        "memref.transpose",
        "memref.view",
        "vector.type_cast",
    }
)
_QUERIES = frozenset({"memref.dim", "memref.rank", "mem.size"})
_OWNERS = frozenset({"mem.retain", "mem.release", "mem.is_unique", "bufferization.dealloc"})
_STORES = frozenset({"memref.store", "affine.store"})
# Ops of these dialects are done with their operands when they finish.
_BORROWERS = ("memref.", "linalg.", "linalg_ext.", "vector.", "affine.", "flow.", "sched.")


def is_buffer(value: ir.Value) -> bool:
    type = value.type
    if isinstance(type, ir.MemRefType | ir.UnrankedMemRefType):
        return True
    return not isinstance(type, ir.IndexType) and str(type) == "!mem.workspace"


@dataclass
class Fate:
    """What may happen to a buffer within one function."""

    aliases: dict[ir.Value, None] = field(default_factory=dict)
    accesses: list[ir.Operation] = field(default_factory=list)
    frees: list[ir.Operation] = field(default_factory=list)
    returned: set[int] = field(default_factory=set)
    """The results of the function that may be this buffer."""
    exposed: bool = False
    """Its address may be remembered, so only a free ends its life."""
    given_away: bool = False
    """Something other than a `memref.dealloc` in this function may own it."""


@dataclass(frozen=True)
class _Effect:
    """What a function may do with one of its arguments, besides accessing it."""

    returned: frozenset[int] = frozenset()
    exposed: bool = False
    given_away: bool = False


class Aliasing:
    """The fates of buffers. Functions are summarized once, so calls cost no more than other ops."""

    def __init__(self, graph: CallGraph) -> None:
        self._effects: dict[str, dict[int, _Effect]] = {name: {} for name in graph.functions}
        called = {callee for callees in graph.callees.values() for callee in callees}
        for group in graph.bottom_up():
            # Recursive functions start as harmless, and are summarized until nothing changes.
            changed = group[0] in called
            while changed:
                before = [self._effects[name] for name in group]
                for name in group:
                    self._effects[name] = self._summarize(graph.functions[name])
                after = [self._effects[name] for name in group]
                changed = graph.is_recursive(group) and before != after

    def fate(self, *buffers: ir.Value) -> Fate:
        fate = Fate(dict.fromkeys(buffers))
        pending = list(buffers)
        while pending:
            for use in pending.pop().uses:
                for alias in self._follow(use.owner.operation, use.operand_number, fate):
                    if alias not in fate.aliases:
                        fate.aliases[alias] = None
                        pending.append(alias)
        return fate

    def foreign_frees(self, function: ir.Operation) -> set[ir.Operation]:
        """The deallocs in `function` that may free something that it did not `memref.alloc`."""
        passing = _VIEWS | control.BRANCHES | control.SCOPES | control.LOOPS | {"memref.alloc"}
        sources = list(function.regions[0].blocks[0].arguments)
        for op in walk(function):
            casts_in = op.name.startswith("builtin.") and not any(map(is_buffer, op.operands))
            if op.name not in passing or casts_in:
                sources += op.results
        return set(self.fate(*filter(is_buffer, sources)).frees)

    def _summarize(self, function: ir.Operation) -> dict[int, _Effect]:
        if "flow.kernel" in function.attributes or "flow.external" in function.attributes:
            return {}
        if not has_body(function):
            type = function.attributes["function_type"].value
            anything = _Effect(frozenset(range(len(type.results))), exposed=True)
            return dict.fromkeys(range(len(type.inputs)), anything)
        effects = {}
        for number, argument in enumerate(function.regions[0].blocks[0].arguments):
            if is_buffer(argument):
                fate = self.fate(argument)
                owned = fate.given_away or bool(fate.frees)
                effects[number] = _Effect(frozenset(fate.returned), fate.exposed, owned)
        return effects

    def _follow(self, op: ir.Operation, operand: int, fate: Fate) -> Iterable[ir.Value]:
        """Record one use in `fate`, and return the aliases that it makes."""
        name = op.name
        if name in _QUERIES:
            return ()
        if name == "memref.dealloc":
            fate.frees.append(op)
            return ()
        if name == "func.return":
            fate.returned.add(operand)
            return ()
        if name == "func.call":
            effect = self._effects[callee_name(op)].get(operand, _Effect())
            fate.accesses.append(op)
            fate.exposed |= effect.exposed
            fate.given_away |= effect.given_away
            return filter(is_buffer, (op.results[number] for number in sorted(effect.returned)))
        if (receivers := control.receivers(op, operand)) is not None:
            return receivers

        buffers = list(filter(is_buffer, op.results))
        reads_shape = name == "memref.reshape" and operand == 1
        if name in _VIEWS and buffers and not reads_shape:
            return buffers
        fate.accesses.append(op)
        stored = name in _STORES and operand == 0
        passed_on = name in control.YIELDS or name == "func.call_indirect"
        if name in _OWNERS or stored or passed_on or (buffers and not reads_shape):
            fate.given_away = True
        elif name == "memref.extract_aligned_pointer_as_index" or not name.startswith(_BORROWERS):
            fate.exposed = True
        return ()
