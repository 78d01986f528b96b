"""Move each group of tensor ops into a dispatch region."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import tensor

from flowir.analysis.dimensions import dynamic_sizes, size_of
from flowir.analysis.shapes import init_of
from flowir.dialects import flow
from flowir.ir import (
    Pass,
    clone,
    constant_value,
    defining_op,
    has_uses,
    replace,
    run_pipeline,
    walk,
)
from flowir.ir.needs import is_unnormalized
from flowir.ir.remarks import is_explaining
from flowir.ir.values import is_tensor
from flowir.passes.flow.fusion_graph import Group, Kind
from flowir.passes.flow.fusion_rules import Limits
from flowir.passes.flow.grouping import group_ops
from flowir.passes.flow.reasons import explain_groups
from flowir.passes.input.normalize.ops import Normalize

_HOST_REGIONS = ("scf.", "func.", "sched.", "memref.")


@dataclass(frozen=True)
class FormDispatches(Pass, Limits, flag="flow-form-dispatches"):
    """Group tensor ops into dispatch regions, each of which becomes one kernel.

    A contraction or an attention takes its elementwise consumers along. Reductions over the same
    rows share a dispatch with the elementwise ops around them. Views, fills, transposes and casts
    are repeated in each consumer. Named ops and arithmetic on tensors become generics, but none are
    merged: kernel generators do the inlining. Each target sets the options to suit its generators.
    """

    def run(self, op: ir.Operation) -> None:
        marks = ("flow.codegen", "flow.composite")
        functions = [f for f in walk(op, "func.func") if not any(m in f.attributes for m in marks)]
        for step in ("linalg-generalize-named-ops", Normalize()):
            if not any(is_unnormalized(inner) for f in functions for inner in _host_ops(f)):
                break
            run_pipeline(op, [step])
        for function in functions:
            _resolve_dims(function)
            ops = _host_ops(function)
            groups = group_ops(ops, self)
            if is_explaining("fusion"):
                explain_groups(groups)
            # Consumers first: they still see the original ops of a root that they repeat.
            regions = [(group.root.op, _dispatch(group)) for group in reversed(groups)]
            grouped = {member.op for group in groups for member in group.members}
            for root, region in regions:
                for old, new in zip(root.results, region.results, strict=True):
                    old.replace_all_uses_with(new)
            for inner in reversed(ops):
                is_spent = inner in grouped or inner.name.startswith(("linalg.", "tensor."))
                if is_spent and inner.results and not any(map(has_uses, inner.results)):
                    inner.erase()


def _host_ops(op: ir.Operation) -> list[ir.Operation]:
    """The ops of a function in order, inside its control flow but not inside bodies."""
    found = []
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                found.append(inner.operation)
                if inner.operation.name.startswith(_HOST_REGIONS):
                    found += _host_ops(inner.operation)
    return found


def _resolve_dims(function: ir.Operation) -> None:
    """A question about a shape must not force a tensor into memory."""
    for op in walk(function, "tensor.dim"):
        axis = constant_value(op.operands[1])
        if axis is not None and defining_op(op.operands[0]) is not None:
            with ir.InsertionPoint(op), op.location:
                replace(op, [size_of(op.operands[0], int(axis))])


def _dispatch(group: Group) -> ir.Operation:
    root = group.root.op
    heavy = [member.op for member in group.members if member.kind is Kind.HEAVY]
    with ir.InsertionPoint(root), (heavy[0] if heavy else root).location:
        produced = {result for member in group.members for result in member.op.results}
        needed: dict[ir.Value, None] = {}
        shapes: dict[ir.Value, list[ir.Value]] = {}
        for member in group.members:
            for number, value in enumerate(member.op.operands):
                if value not in produced and is_tensor(value) and member.ignores(number):
                    shapes[value] = shapes.get(value) or dynamic_sizes(value)
                    needed.update(dict.fromkeys(shapes[value]))
                elif value not in produced:
                    needed[value] = None
            needed.update((value, None) for value in member.captured if value not in produced)
        constants = [value for value in needed if _is_scalar_constant(value)]
        arguments = [value for value in needed if not _is_scalar_constant(value)]
        sizes = [size for result in root.results for size in dynamic_sizes(result)]
        types = [result.type for result in root.results]
        region = flow.dispatch_region(types, arguments, sizes, _ties(group, arguments))
        block = region.body.blocks[0]
        with ir.InsertionPoint(block):
            mapping = dict(zip(arguments, block.arguments, strict=True))
            for value in constants:
                clone(value.owner, mapping)
            for value, dims in shapes.items():
                if value not in mapping:
                    empty = tensor.EmptyOp.build_generic([value.type], [mapping[d] for d in dims])
                    mapping[value] = empty.results[0]
            for member in group.members:
                clone(member.op, mapping)
            flow.ReturnOp([mapping[result] for result in root.results])
    return region.operation


def _is_scalar_constant(value: ir.Value) -> bool:
    return not isinstance(value.type, ir.ShapedType) and constant_value(value) is not None


def _ties(group: Group, arguments: list[ir.Value]) -> list[int] | None:
    """An op that updates part of its destination does so in place, unless it also reads it."""
    root = group.root.op
    if group.root.kind is not Kind.OPAQUE or not root.name.startswith("linalg"):
        return None
    reads = [*root.operands, *group.root.captured]
    inits = [init_of(root, number) for number in range(len(root.results))]
    return [
        arguments.index(init) if init in arguments and reads.count(init) == 1 else flow.UNTIED
        for init in inits
    ]
