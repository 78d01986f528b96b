"""How values flow through ops: views, writes, and hand-offs at the edges of blocks."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from flowir.ir import has_uses, terminator
from flowir.ir.values import with_values

RESHAPES = frozenset(
    {"tensor.cast", "tensor.collapse_shape", "tensor.expand_shape", "tensor.reshape"}
)
BRANCHES = frozenset({"scf.if", "scf.index_switch"})
LOOPS = frozenset({"scf.for", "scf.while"})
DISPATCHES = frozenset({"flow.dispatch", "flow.external_call"})
INSERTS = frozenset({"tensor.insert", "tensor.insert_slice"})


def is_tensor(type: ir.Type) -> bool:
    return isinstance(type, ir.RankedTensorType | ir.UnrankedTensorType)


def is_memref(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType | ir.UnrankedMemRefType)


def dynamic_axes(type: ir.Type) -> list[int]:
    """The axes whose size a ranked tensor or memref type leaves open."""
    if not isinstance(type, ir.RankedTensorType | ir.MemRefType):
        return []
    return [axis for axis in range(type.rank) if type.is_dynamic_dim(axis)]


def operations(block: ir.Block) -> list[ir.Operation]:
    return [op.operation for op in block.operations]


def blocks_of(op: ir.Operation) -> list[ir.Block]:
    return [block for region in op.regions for block in region.blocks]


def successors(op: ir.Operation) -> list[ir.Block]:
    """The blocks that `op` may branch to. Those of `op.successors` take `op` for their owner."""
    return [terminator(block).block for block in op.successors]


def attributes_of(op: ir.Operation) -> dict[str, ir.Attribute]:
    attributes = op.attributes
    return {each.name: each.attr for each in map(attributes.__getitem__, range(len(attributes)))}


def mixed(op: ir.Operation, static: str, dynamic: ir.OpOperandList) -> list[int | ir.Value]:
    """Merge an array attribute with the operands that stand for its dynamic entries."""
    return with_values(op.attributes[static], dynamic)


def kept_axes(slice_op: ir.Operation, small: ir.ShapedType) -> list[int]:
    """The axes of a slice that its type keeps. The others have size 1."""
    kept: list[int] = []
    shape = small.shape
    for axis, size in enumerate(slice_op.attributes["static_sizes"]):
        if len(kept) < len(shape) and shape[len(kept)] == size:
            kept.append(axis)
    return kept


@dataclass(frozen=True)
class Handoff:
    """The operands of a control-flow op: those that steer it, and those it passes on."""

    control: list[ir.Value]
    passed: list[ir.Value]
    receivers: list[ir.Value]


def received(block: ir.Block) -> list[ir.Value]:
    """The arguments of a block that some op passes to it: all but an induction variable."""
    return list(block.arguments)[block.owner.operation.name == "scf.for" :]


def handoff(op: ir.Operation) -> Handoff | None:
    """What `op` passes to which block arguments or results, if it is structured control flow.

    Branches with several successors pass nothing here, because their edges are split beforehand.
    """
    name = op.name
    if name in BRANCHES or name in ("cf.cond_br", "cf.switch"):
        return Handoff(list(op.operands), [], [])
    if name in LOOPS:
        steering, receivers = 3 * (name == "scf.for"), received(blocks_of(op)[0])
    elif name == "cf.br":
        steering, receivers = 0, received(successors(op)[0])
    elif name == "scf.condition":
        steering, receivers = 1, received(blocks_of(op.parent)[1])
    elif name == "scf.yield" and op.parent.name in LOOPS:
        steering, receivers = 0, received(blocks_of(op.parent)[0])
    elif name == "scf.yield":
        steering, receivers = 0, list(op.parent.results)
    else:
        return None
    operands = list(op.operands)
    return Handoff(operands[:steering], operands[steering:], receivers)


def exits(loop: ir.Operation) -> list[tuple[ir.Value, ir.Value]]:
    """Each result of a loop, with the block argument that gets the same value if it goes on."""
    return list(zip(loop.results, received(blocks_of(loop)[-1]), strict=True))


@dataclass(frozen=True)
class Output:
    """How an op makes one tensor result. Operands are given by number."""

    tied: int | None = None
    """The operand that names the result's buffer."""
    keeps: bool = False
    """Whether the result starts from the contents of that operand."""
    reusable: tuple[int, ...] = ()
    """Operands that are read only at the element being written, so may share the buffer."""


def outputs_of(op: ir.Operation, symbols: Mapping[str, ir.Operation]) -> list[Output] | None:
    """One entry for each result, if `op` computes tensors into buffers that it is given."""
    name = op.name
    if name in INSERTS:
        return [Output(tied=1, keeps=True)]
    if name in DISPATCHES:
        return _dispatch_outputs(op, symbols[op.attributes["callee"].value])
    if name.startswith("linalg.") and len(op.results) and is_tensor(op.results[0].type):
        first = len(op.operands) - len(op.results)
        return [_linalg_output(op, number, first) for number in range(first, len(op.operands))]
    return None


def _dispatch_outputs(op: ir.Operation, callee: ir.Operation) -> list[Output]:
    attributes = op.attributes
    tied = list(attributes["tied_operands"]) if "tied_operands" in attributes else []
    notes = list(callee.attributes["res_attrs"]) if "res_attrs" in callee.attributes else []
    outputs = []
    for number in range(len(op.results)):
        if tied and tied[number] >= 0:
            outputs.append(Output(tied[number], keeps=True))
        elif notes and "flow.reusable" in notes[number]:
            outputs.append(Output(reusable=tuple(notes[number]["flow.reusable"])))
        else:
            outputs.append(Output())
    return outputs


def _linalg_output(op: ir.Operation, number: int, first_output: int) -> Output:
    maps = linalg.get_indexing_maps(op) if len(op.regions) else None
    if maps is None or not maps[number].value.is_permutation:
        return Output(number, keeps=True)
    arguments, operands = blocks_of(op)[0].arguments, op.operands
    alike = tuple(
        other
        for other in range(first_output)
        if maps[other] == maps[number] and is_like(operands[other].type, operands[number].type)
    )
    return Output(number, number < len(arguments) and has_uses(arguments[number]), alike)


def is_like(first: ir.Type, second: ir.Type) -> bool:
    """Whether two types are ranked and have the same shape and element type."""
    ranked = ir.RankedTensorType | ir.MemRefType
    if not isinstance(first, ranked) or not isinstance(second, ranked):
        return False
    return first.shape == second.shape and first.element_type == second.element_type
