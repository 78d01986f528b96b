"""What a compiled program needs, read off the IR after `--allocate-workspace`."""

from collections import Counter
from typing import Any

from mlir import ir

from flowir.analysis.aliases import Aliasing, is_memory
from flowir.analysis.calls import CallGraph
from flowir.ir import users, walk
from flowir.ir.boundary import notes_of, source_type
from flowir.ir.diagnostics import file_position
from flowir.ir.functions import callee_name, is_entry
from flowir.ir.layers import describe_layers
from flowir.ir.savings import savings_of
from flowir.ir.state import state_layout
from flowir.kernel.limit_stack import stack_bytes
from flowir.passes.input.precision.report import precision_report
from flowir.passes.workspace.contract import Workspace, workspace_of
from flowir.passes.workspace.rewrite import HEAP, SLOT
from flowir.passes.workspace.shapes import is_ranked
from flowir.runtime.state import StateTensor, state_bytes


def build_report(module: ir.Module | ir.Operation) -> dict[str, Any]:
    """The dictionary that `Executable.report` returns; `docs/memory.md` describes its keys."""
    with module.context, ir.Location.unknown():
        graph = CallGraph(module.operation)
        aliasing = Aliasing(graph)
        functions, state = graph.functions, state_layout(module.operation)
        return {
            "kernels": sum("flow.kernel" in op.attributes for op in functions.values()),
            "state_bytes": state_bytes(state),
            "state": [
                {"name": each.name, "type": _tensor_type(each), "bytes": each.bytes}
                for each in state
            ],
            "functions": {
                name: _entry(name, graph, aliasing)
                for name, op in functions.items()
                if is_entry(op)
            },
            **precision_report(module.operation),
        }


def _tensor_type(tensor: StateTensor) -> str:
    return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{tensor.element}>"


def _entry(name: str, graph: CallGraph, aliasing: Aliasing) -> dict[str, Any]:
    reached = graph.reached([name])
    kernels = {other for other in reached if "flow.kernel" in graph.functions[other].attributes}
    callees = [
        callee_name(call)
        for caller in reached
        if caller not in kernels
        for call in graph.ops(caller, "func.call")
    ]
    external = (graph.functions[callee].attributes for callee in callees)
    workspace = workspace_of(graph.functions[name]) or Workspace(0, lower_bound=0)
    heap = _heap_sites(name, reached, graph, aliasing)
    return {
        "dispatches": sum(callee in kernels for callee in callees),
        "offloaded": dict(
            Counter(a["flow.external"].value for a in external if "flow.external" in a)
        ),
        "workspace_bytes": workspace.bytes,
        "workspace_lower_bound_bytes": workspace.lower_bound,
        "unbounded_dimensions": _unbounded(name, graph.functions[name], workspace),
        "stack_bytes": max((stack_bytes(graph.functions[k]) for k in kernels), default=0),
        "heap_allocations": len(heap),
        "buffers": _buffers(graph.functions[name]),
        "heap": heap,
        "savings": [
            saving | {end: _describe(saving[end]) for end in ("first", "last")}
            for other in reached
            for saving in savings_of(graph.functions[other])
        ],
    }


def _unbounded(name: str, function: ir.Operation, workspace: Workspace) -> list[str]:
    """The dimensions that keep the workspace's size open, as `--bounds` spells them."""
    if workspace.bytes is not None:
        return []
    types, (notes, _) = source_type(function).inputs, notes_of(function)
    # The size of an out-param may follow from any of the arguments' sizes.
    needs_all = any(number >= len(types) for number, _ in workspace.inputs)
    found = [
        (note.dims and note.dims[axis]) or f"{name}:{number}:{axis}"
        for number, (type, note) in enumerate(zip(types, notes, strict=True))
        if is_ranked(type)
        for axis in range(type.rank)
        if type.is_dynamic_dim(axis) and (note.bounds is None or note.bounds[axis] is None)
        if needs_all or (number, axis) in workspace.inputs
    ]
    return list(dict.fromkeys(found))


def _heap_sites(
    entry: str, reached: list[str], graph: CallGraph, aliasing: Aliasing
) -> list[dict[str, Any]]:
    """The allocations that `entry` reaches, but for those that may become its results."""
    results: dict[str, set[int]] = {name: set() for name in reached}
    results[entry].update(
        range(len(graph.functions[entry].attributes["function_type"].value.results))
    )
    pending = [entry]
    while pending:
        caller = pending.pop()
        for call in graph.ops(caller, "func.call"):
            passed_on = {
                number
                for number, result in enumerate(call.results)
                if is_memory(result) and aliasing.fate(result).returned & results[caller]
            }
            if passed_on and passed_on - results[callee := callee_name(call)]:
                results[callee] |= passed_on
                pending.append(callee)
    return [
        {
            "function": name,
            "type": str(site.result.type),
            "location": _describe(site.location),
            "reason": site.attributes[HEAP].value
            if HEAP in site.attributes
            else _default_reason(site),
        }
        for name in reached
        for site in graph.ops(name, "memref.alloc", "memref.realloc")
        if not aliasing.fate(site.result).returned & results[name]
    ]


def _default_reason(site: ir.Operation) -> str:
    return "it is resized" if site.name == "memref.realloc" else "it is returned to a caller"


def _buffers(function: ir.Operation) -> list[dict[str, Any]]:
    ops = walk(function, ("mem.view", "mem.slice", "func.call"))
    position = {op: number for number, op in enumerate(ops)}
    buffers = []
    for op in ops:
        if SLOT not in op.attributes:
            continue
        slot = op.attributes[SLOT]
        calls = [user for user in users(op.result) if user.name == "func.call"]
        is_scratch = op.name == "mem.slice"
        buffers.append(
            {
                "kind": "scratch" if is_scratch else "buffer",
                "type": None if is_scratch else str(op.result.type),
                "first_user": callee_name(min(calls, key=position.__getitem__)) if calls else None,
                "location": _describe(op.location),
                "start": slot["live"][0],
                "end": slot["live"][1],
                "offset": slot["offset"].value if "offset" in slot else None,
                "bytes": slot["bytes"].value if "bytes" in slot else None,
                "at_peak": "peak" in slot,
            }
        )
    return buffers


def _describe(location: ir.Location) -> str | None:
    """`file:line:col`, after the layer, if there is one."""
    layers, position = describe_layers(location), file_position(location)
    return f"{layers} ({position})" if layers and position else layers or position
