"""Follow a buffer through views, control flow and calls, to all that is done with it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from mlir import ir

from flowir.analysis import control
from flowir.analysis.calls import CallGraph
from flowir.dialects import mem
from flowir.ir import defining_op, walk
from flowir.ir.functions import callee_name, has_body
from flowir.ir.slices import MEMREF_RESHAPES
from flowir.ir.values import is_buffer

VIEWS = frozenset(
    {
        *MEMREF_RESHAPES,
        "memref.assume_alignment",
        "memref.reinterpret_cast",
        "memref.reshape",
        "memref.subview",
        "memref.transpose",
        "memref.view",
    }
)
# These too give memory that they were given, but chosen at run time or in another form.
_ALIASES = VIEWS | {
    "arith.select",
    "builtin.unrealized_conversion_cast",
    "mem.slice",
    "mem.view",
    "mem.wrap",
    "memref.extract_strided_metadata",
    "memref.memory_space_cast",
    "vector.type_cast",
}
_QUERIES = frozenset({"memref.dim", "memref.rank", "mem.size"})
_OWNERS = frozenset({"mem.retain", "mem.release", "mem.is_unique", "bufferization.dealloc"})
_STORES = frozenset({"memref.store", "affine.store"})
# Ops of these dialects are done with their operands when they finish.
_BORROWERS = ("memref.", "linalg.", "linalg_ext.", "vector.", "affine.", "flow.", "sched.")


def is_memory(value: ir.Value) -> bool:
    """Whether `value` is a memref or a workspace."""
    return is_buffer(value) or mem.is_workspace(value.type)


def root_of(buffer: ir.Value) -> ir.Value:
    """The buffer that a chain of views starts from."""
    while (op := defining_op(buffer)) is not None and op.name in VIEWS:
        buffer = op.operands[0]
    return buffer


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

    @property
    def users(self) -> list[ir.Operation]:
        """The op of each use of an alias, whether or not it touches the memory."""
        return [use.owner.operation for alias in self.aliases for use in alias.uses]

    @property
    def is_taken(self) -> bool:
        """Whether it may be freed, or kept, by other means than a return."""
        return self.exposed or self.given_away or bool(self.frees)


@dataclass(frozen=True)
class _Effect:
    """What a function may do with one of its arguments, besides accessing it."""

    returned: frozenset[int] | None = frozenset()
    """None if any result may be the argument."""
    exposed: bool = False
    given_away: bool = False


_UNKNOWN = _Effect(returned=None, exposed=True)


class Aliasing:
    """The fates of buffers. Functions are summarized once, so calls cost no more than other ops."""

    def __init__(self, graph: CallGraph | None = None, *, placing: bool = False) -> None:
        """Without a `graph`, a call may keep or return any buffer.

        While `placing` buffers, a declaration is trusted to only borrow, and so is the op that
        makes a tensor. The results of calls are being renumbered, so any may be an operand.
        """
        self._placing = placing
        self._effects: dict[str, dict[int, _Effect]] = {}
        if graph is not None:
            # Recursive functions start as harmless, and are summarized until nothing changes.
            self._effects = {name: {} for name in graph.functions}
            graph.summarize(lambda name: self._update(name, graph))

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
        passing = _ALIASES | control.BRANCHES | control.SCOPES | control.LOOPS | {"memref.alloc"}
        sources = list(function.regions[0].blocks[0].arguments)
        for op in walk(function):
            casts_in = op.name.startswith("builtin.") and not any(map(is_memory, op.operands))
            if op.name not in passing or casts_in:
                sources += op.results
        return set(self.fate(*filter(is_memory, sources)).frees)

    def _update(self, name: str, graph: CallGraph) -> bool:
        before = self._effects[name]
        if graph.callers[name]:
            self._effects[name] = self._summarize(graph.functions[name])
        return self._effects[name] != before

    def _summarize(self, function: ir.Operation) -> dict[int, _Effect]:
        if "flow.kernel" in function.attributes or "flow.external" in function.attributes:
            return {}
        if not has_body(function):
            inputs = function.attributes["function_type"].value.inputs
            return {} if self._placing else dict.fromkeys(range(len(inputs)), _UNKNOWN)
        effects = {}
        for number, argument in enumerate(function.regions[0].blocks[0].arguments):
            if is_memory(argument):
                fate = self.fate(argument)
                owned = fate.given_away or bool(fate.frees)
                effects[number] = _Effect(frozenset(fate.returned), fate.exposed, owned)
        return effects

    def _follow(self, op: ir.Operation, operand: int, fate: Fate) -> Iterable[ir.Value]:
        """Record one use in `fate`, and return the aliases that it makes."""
        name = op.name
        if name in _QUERIES or (self._placing and name == "bufferization.to_tensor"):
            return ()
        if name == "memref.dealloc":
            fate.frees.append(op)
            return ()
        if name == "func.return":
            fate.returned.add(operand)
            return ()
        if name == "func.call":
            return self._follow_call(op, operand, fate)
        if (receivers := control.receivers(op, operand)) is not None:
            return receivers

        buffers = list(filter(is_memory, op.results))
        reads_shape = name == "memref.reshape" and operand == 1
        if name in _ALIASES and buffers and not reads_shape:
            return buffers
        fate.accesses.append(op)
        stored = name in _STORES and operand == 0
        passed_on = name in control.YIELDS or name == "func.call_indirect"
        if name in _OWNERS or stored or passed_on or (buffers and not reads_shape):
            fate.given_away = True
        elif name == "memref.extract_aligned_pointer_as_index" or not name.startswith(_BORROWERS):
            fate.exposed = True
        return ()

    def _follow_call(self, call: ir.Operation, operand: int, fate: Fate) -> Iterable[ir.Value]:
        effects = self._effects.get(callee_name(call))
        effect = _UNKNOWN if effects is None else effects.get(operand, _Effect())
        fate.accesses.append(call)
        fate.exposed |= effect.exposed
        fate.given_away |= effect.given_away
        if effect.returned is None or self._placing:
            return filter(is_memory, call.results)
        return filter(is_memory, (call.results[number] for number in sorted(effect.returned)))
