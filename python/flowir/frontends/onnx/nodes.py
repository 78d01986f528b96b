"""What is read from nodes before any is built: their order, their layers and their definitions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter

import onnx

from flowir.frontends.onnx.model import Damaged

_QUOTED = re.compile(r"'([^']*)'")


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH)


def _read_by(node: onnx.NodeProto) -> list[str]:
    names = list(node.input)
    for graph in subgraphs_of(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [name for inner in graph.node for name in _read_by(inner)]
        names += [name for name in read + [each.name for each in graph.output] if name not in own]
    return names


def needed_in_order(
    nodes: Sequence[onnx.NodeProto], results: Iterable[str]
) -> list[onnx.NodeProto]:
    """The nodes that `results` depend on. Optimizers leave dead nodes, and unsorted ones."""
    nodes = list(nodes)
    maker: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if maker.setdefault(name, number) != number:
                raise Damaged(f"two nodes define '{name}'")
    needs: dict[int, list[int]] = {}
    pending = [maker[name] for name in results if name in maker]
    while pending:
        if (number := pending.pop()) not in needs:
            needs[number] = [maker[name] for name in _read_by(nodes[number]) if name in maker]
            pending += needs[number]
    order = sorted(needs)
    if any(earlier >= number for number in order for earlier in needs[number]):
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            raise Damaged(f"'{nodes[error.args[1][0]].output[0]}' depends on itself") from None
    return [nodes[number] for number in order]


def layer_of(node: onnx.NodeProto) -> str:
    """`/encoder/layer.3/output/dense/MatMul` is in the layer `encoder.layer.3.output.dense`."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # Each module's path, and then the op.
            if any(modules := _QUOTED.findall(str(entry.value))[:-1]):
                return modules[-1]
    name = str(node.name or next(filter(None, node.output), ""))
    parts = [part for part in name.split("/") if part]
    return ".".join(parts[:-1] or parts)


@cache
def schema_of(domain: str, op: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(op, opset, domain) if onnx.defs.has(op, opset, domain) else None


def has_body(schema: onnx.defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def body_of(
    schema: onnx.defs.OpSchema, opset: int, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto:
    """The definition of an op in terms of others. Some depend on its attributes and types."""
    versions = schema.function_opset_versions + schema.context_dependent_function_opset_versions
    version = max((each for each in versions if each <= opset), default=min(versions))
    try:
        if version in schema.function_opset_versions:
            data = schema.get_function_with_opset_version(version)
        else:
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), [type.SerializeToString() for type in types]
            )
    except Exception as error:  # The errors of onnx's C++ share no base class.
        raise Damaged(f"ONNX has no definition for these attributes and types: {error}") from None
    if not data or not (body := onnx.FunctionProto.FromString(data)).output:
        raise Damaged("ONNX has no definition for these attributes and types")
    body.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.type
    )
    return body
