"""The dispatches that the flow phase leaves, as a graph for Graphviz."""

import math
from collections import defaultdict

from mlir import ir

from flowir.analysis.control import operations, receivers
from flowir.ir import defining_op, symbols, walk
from flowir.ir.boundary import notes_of
from flowir.ir.diagnostics import file_position
from flowir.ir.functions import has_body
from flowir.ir.layers import describe_layers
from flowir.ir.values import element_bytes, is_tensor
from flowir.passes.flow.reasons import summary
from flowir.support.graphs import post_order

_CALLS = ("flow.dispatch", "flow.external_call", "func.call")


def as_dot(module: ir.Operation) -> str:
    """A box for each dispatch and call, and an edge wherever data passes between two."""
    named = symbols(module)
    functions = [op for op in named.values() if op.name == "func.func" and has_body(op)]
    lines = ["digraph flow {", '  node [shape=box, fontname="monospace"];']
    for number, function in enumerate(functions):
        inner = _function_lines(function, f"f{number}", named)
        lines += [f"  subgraph cluster_{number} {{", *(f"    {line}" for line in inner), "  }"]
    return "\n".join([*lines, "}\n"])


def _function_lines(function: ir.Operation, prefix: str, named: dict) -> list[str]:
    lines = [f"label={_label('@' + function.attributes['sym_name'].value)};"]
    makers: dict[ir.Value, str] = {}
    reads: dict[str, list[ir.Value]] = {}
    inputs, outputs = ([note.name for note in notes] for notes in notes_of(function))

    def add_end(node: str, names: list[str | None], number: int, value: ir.Value) -> None:
        name = names[number] if number < len(names) else None
        label = _label(name or node.partition("_")[2].replace("_", " "), _shape(value))
        lines.append(f"{node} [shape=plaintext, label={label}];")

    for number, argument in enumerate(function.regions[0].blocks[0].arguments):
        makers[argument] = f"{prefix}_argument_{number}"
        add_end(makers[argument], inputs, number, argument)
    for number, call in enumerate(walk(function, _CALLS)):
        node = f"{prefix}_{number}"
        makers |= dict.fromkeys(call.results, node)
        reads[node] = list(call.operands)
        lines.append(f"{node} [label={_label(*_facts(call, named))}];")
    for end in walk(function, "func.return"):
        for number, value in enumerate(end.operands):
            if (node := f"{prefix}_result_{number}") not in reads:
                add_end(node, outputs, number, value)
            reads.setdefault(node, []).append(value)

    given = _givers(function)

    def sources(value: ir.Value) -> list[ir.Value]:
        op = defining_op(value)
        if value in makers or value in given or op is None or op.name == "tensor.dim":
            return given.get(value, [])
        return list(op.operands)

    for node, values in reads.items():
        found = (makers[value] for value in post_order(values, sources) if value in makers)
        lines += [f"{maker} -> {node};" for maker in dict.fromkeys(found)]
    return lines


def _givers(function: ir.Operation) -> dict[ir.Value, list[ir.Value]]:
    """What control flow may pass to each block argument and result."""
    given = defaultdict(list)
    for op in walk(function):
        for number, operand in enumerate(op.operands):
            for receiver in receivers(op, number) or ():
                given[receiver].append(operand)
    return dict(given)


def _facts(call: ir.Operation, named: dict[str, ir.Operation]) -> list[str | None]:
    name = call.attributes["callee"].value
    is_dispatch = call.name == "flow.dispatch"
    ops = operations(named[name].regions[0].blocks[0])[:-1] if is_dispatch else []
    read, written = (list(filter(is_tensor, values)) for values in (call.operands, call.results))
    return [
        f"@{name}",
        describe_layers(call) or file_position(call.location),
        summary(ops),
        f"{', '.join(map(_shape, read)) or '()'} -> {', '.join(map(_shape, written)) or '()'}",
        f"reads {_bytes(read)}, writes {_bytes(written)}",
    ]


def _shape(value: ir.Value) -> str:
    type = value.type
    if not isinstance(type, ir.ShapedType):
        return str(type)
    sizes = ["?" if type.is_dynamic_dim(axis) else str(n) for axis, n in enumerate(type.shape)]
    return "x".join([*sizes, str(type.element_type)])


def _bytes(values: list[ir.Value]) -> str:
    types = [value.type for value in values if value.type.has_static_shape]
    known = sum(math.prod(type.shape) * (element_bytes(type.element_type) or 0) for type in types)
    return f"{known} bytes" if len(types) == len(values) else f"{known} + ? bytes"


def _label(*lines: str | None) -> str:
    """Names come from the model, and must stay text."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    shown = (line if line.isprintable() else repr(line) for line in lines if line)
    return '"' + "\\n".join(line.translate(escapes) for line in shown) + '"'
