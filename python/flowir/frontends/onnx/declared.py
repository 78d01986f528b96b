"""What a model declares of its values, and what ONNX's schemas say of a node."""

import math
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper
from onnx.defs import OpSchema

from flowir.frontends import ops
from flowir.frontends.onnx.model import Damaged
from flowir.frontends.onnx.values import Array, Items, Known, Value, element_type
from flowir.frontends.ops import Tensor, Unsupported
from flowir.ir.values import MOST_ELEMENTS


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older files list their weights among the inputs too."""
    weights = {each.name for each in graph.initializer}
    weights.update(each.values.name for each in graph.sparse_initializer)
    return [each for each in graph.input if each.name not in weights]


def described(name: str, type: onnx.TypeProto) -> ops.Input:
    if not type.HasField("tensor_type"):
        kind = (type.WhichOneof("value") or "unknown").removesuffix("_type").replace("_", " ")
        raise Unsupported(f"it must be a tensor, but its type is {kind}")
    if not type.tensor_type.HasField("shape"):
        raise Unsupported("the model does not declare its rank")
    shape = [_dimension(each) for each in type.tensor_type.shape.dim]
    if math.prod(max(n, 1) for n in shape if isinstance(n, int)) > MOST_ELEMENTS:
        raise Unsupported("it has more than 2^48 elements")
    return ops.Input(str(name), element_type(type.tensor_type.elem_type), shape)


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    # Exporters write these for sizes that have nothing to do with each other.
    return None if dimension.dim_param in ("", "?", "*", "-1", "None") else str(dimension.dim_param)


def types_of(values: Sequence[Value | None]) -> list[onnx.TypeProto]:
    return [_type_of(value) for value in values]


def _type_of(value: Value | None) -> onnx.TypeProto:
    if isinstance(value, Items) and value.items:
        return helper.make_sequence_type_proto(_type_of(value.items[0]))
    if not isinstance(value, Array):
        return onnx.TypeProto()
    dtype = value.numpy_type if isinstance(value, Known) else value.dtype.dtype
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def attribute_problems(schema: OpSchema, given: Mapping[str, onnx.AttributeProto]) -> list[str]:
    known, found = schema.attributes, []
    for name, attribute in given.items():
        if name not in known:
            found.append(f"the attribute '{name}' is not supported")
        elif int(known[name].type) != attribute.type:
            found.append(f"the attribute '{name}' must have the type {known[name].type.name}")
    return found


def _inferred(
    node: onnx.NodeProto, schema: OpSchema, inputs: Sequence[Value | None]
) -> dict[str, onnx.TypeProto]:
    types = dict(zip(node.input, types_of(inputs)))
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, types)
    except Exception as error:  # The errors of onnx's C++ share no base class.
        raise Damaged(str(error)) from None


def why_invalid(
    node: onnx.NodeProto, schema: OpSchema | None, inputs: Sequence[Value | None]
) -> str | None:
    """ONNX's own reason, if it has one, why a node is malformed."""
    try:
        if schema:
            _inferred(node, schema, inputs)
    except Damaged as error:
        return f"it is malformed: {' '.join(str(error).split())}"
    return None


def result_types(
    node: onnx.NodeProto,
    schema: OpSchema | None,
    inputs: Sequence[Value | None] | None,
    declared: Mapping[str, onnx.TypeProto],
) -> list[onnx.TypeProto]:
    """As far as they are declared or can be inferred."""
    try:
        inferred = _inferred(node, schema, inputs) if schema and inputs is not None else {}
    except Damaged:
        inferred = {}
    return [declared.get(name, inferred.get(name, onnx.TypeProto())) for name in node.output]


def stand_in(type: onnx.TypeProto) -> Tensor | None:
    """A tensor of a type, if that is a tensor's, in the place of a result that was refused."""
    try:
        input = described("", type)
    except (Unsupported, Damaged):
        return None
    sizes = [n if isinstance(n, int) else ops.as_size(ops.scalar(1)) for n in input.shape]
    return ops.empty(sizes, input.dtype)
