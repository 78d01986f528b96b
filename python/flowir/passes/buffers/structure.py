"""How tensors flow through ops: which are views, and which write into a buffer they are given."""

from collections.abc import Mapping
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import linalg

from flowir.analysis.control import blocks_of
from flowir.ir import has_uses
from flowir.ir.functions import callee_name
from flowir.ir.values import is_tensor

# Of all branches and loops, those that can carry tensors here.
BRANCHES = frozenset({"scf.if", "scf.index_switch"})
LOOPS = frozenset({"scf.for", "scf.while"})
DISPATCHES = frozenset({"flow.dispatch", "flow.external_call"})
INSERTS = frozenset({"tensor.insert", "tensor.insert_slice"})


def is_tensor_type(type: ir.Type) -> bool:
    return isinstance(type, ir.RankedTensorType | ir.UnrankedTensorType)


def is_memref_type(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType | ir.UnrankedMemRefType)


def dynamic_axes(type: ir.Type) -> list[int]:
    """The axes whose size a ranked tensor or memref type leaves open."""
    if not isinstance(type, ir.RankedTensorType | ir.MemRefType):
        return []
    return [axis for axis in range(type.rank) if type.is_dynamic_dim(axis)]


@dataclass(frozen=True)
class Output:
    """How an op makes one tensor result. Operands are given by number."""

    tied: int | None = None
    """The operand that names the result's buffer."""
    keeps: bool = False
    """Whether the result starts from the contents of that operand."""
    reusable: tuple[int, ...] = ()
    """Operands that are read only at the element being written, so may share the buffer."""

    @property
    def donors(self) -> tuple[int, ...]:
        """The operands whose buffer the result can take if nothing else needs it."""
        return self.reusable if self.tied is None else (self.tied, *self.reusable)


def outputs_of(op: ir.Operation, symbols: Mapping[str, ir.Operation]) -> list[Output] | None:
    """One entry for each result, if `op` computes tensors into buffers that it is given."""
    name = op.name
    if name in INSERTS:
        return [Output(tied=1, keeps=True)]
    if name in DISPATCHES:
        return _dispatch_outputs(op, symbols.get(callee_name(op)))
    if name.startswith("linalg.") and len(op.results) and is_tensor(op.results[0]):
        first = len(op.operands) - len(op.results)
        return [_linalg_output(op, number, first) for number in range(first, len(op.operands))]
    return None


def _dispatch_outputs(op: ir.Operation, callee: ir.Operation | None) -> list[Output]:
    tied = op.attributes.get("tied_operands")
    notes = None if callee is None else callee.attributes.get("res_attrs")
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
