"""Build a graph node by node, from rules and from the bodies of functions."""

from __future__ import annotations

import os
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import AttributeProto

from flowir.errors import CompileError
from flowir.frontends import ops
from flowir.frontends.onnx import declared, nodes
from flowir.frontends.onnx.model import Damaged, Model, domain_of, opsets_of
from flowir.frontends.onnx.registry import FOLDS, RULES, Node
from flowir.frontends.onnx.rounding import Chains
from flowir.frontends.onnx.values import MOST_FOLLOWED, Known, Value, as_tensor
from flowir.frontends.ops import Refusals, Unsupported
from flowir.frontends.ops.control import custom_op
from flowir.frontends.ops.refusals import NO_RULE

_DEEPEST_CALL = 64


class Refused(Exception):
    """A value is missing because of a refusal that has been recorded."""


@dataclass(frozen=True)
class Scope:
    """A graph or a function's body, while it is built."""

    model: Model
    refusals: Refusals
    opsets: Mapping[str, int]
    values: ChainMap[str, Value | Refused | None] = field(default_factory=ChainMap)
    types: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the node that called the function."""
    caller: str = ""
    """The layer of that node."""
    definition_of: str = ""
    """The op that errors name, inside ONNX's own definition of it."""
    depth: int = 0
    chains: Chains = field(default_factory=Chains)

    def graph(self, graph: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        inputs = declared.inputs_of(graph)
        if len(arguments) != len(inputs):
            raise Damaged(f"a graph with {len(inputs)} inputs is given {len(arguments)}")
        types = {each.name: each.type for each in (*inputs, *graph.value_info, *graph.output)}
        inner = replace(self, values=self.values.new_child(), types=types)
        inner.values.update(zip((each.name for each in inputs), arguments))
        for weight in graph.initializer:
            inner.values[weight.name] = Known.of(self.model.array(weight))
        for weight in graph.sparse_initializer:
            inner.values[weight.values.name] = Known.of(self.model.array(weight))
        return inner._run(graph.node, [each.name for each in graph.output])

    def _run(self, body: Sequence[onnx.NodeProto], results: Sequence[str]) -> list[Any]:
        for node in nodes.needed_in_order(body, results):
            self.values.update((n, x) for n, x in zip(node.output, self._results(node)) if n)
        return self._read(results)

    def _read(self, names: Iterable[str]) -> list[Any]:
        try:
            found = [self.values[name] if name else None for name in names]
        except KeyError as error:
            raise Damaged(f"nothing defines the value {error}") from None
        if any(isinstance(value, Refused) for value in found):
            raise Refused
        return found

    def _layer(self, node: onnx.NodeProto) -> str:
        if self.definition_of:
            return self.caller
        return ".".join(filter(None, [self.caller, nodes.layer_of(node)]))

    def _results(self, node: onnx.NodeProto) -> Sequence[Value | Refused | None]:
        """After a refusal it goes on with stand-ins, so that all refusals are found at once."""
        layer, inputs = self._layer(node), None
        reasons = self._problems(node)
        try:
            inputs = self._read(node.input)
            if not reasons:
                with ops.location(layer, os.path.basename(self.model.name)):
                    return self._built(node, inputs)
        except (Unsupported, Damaged) as error:
            reasons.append(str(error))
        except Refused:
            reasons += [NO_RULE] * self._is_custom(node)
            for graph in nodes.subgraphs_of(node):
                self._check_only(graph)
        except (CompileError, MemoryError, RecursionError):
            raise
        except Exception as error:
            reason = declared.why_invalid(node, self._schema(node), inputs or [])
            if reason is None and not self.refusals:
                cause = f"{node.op_type} in {layer} is malformed, or its rule failed: {error!r}"
                raise CompileError(f"{self.model.name}: {cause}") from error
            reasons += filter(None, [reason])
        self._refuse(node, reasons)
        types = declared.result_types(node, self._schema(node), inputs, self.types)
        return [Refused() if x is None else x for x in map(declared.stand_in, types)]

    def _refuse(self, node: onnx.NodeProto, reasons: Iterable[str]) -> None:
        for reason in reasons:
            self.refusals.add(self.definition_of or _name_of(node), self._layer(node), reason)

    def _check_only(self, graph: onnx.GraphProto) -> None:
        for node in nodes.needed_in_order(graph.node, [each.name for each in graph.output]):
            self._refuse(node, self._problems(node))
            for inner in nodes.subgraphs_of(node):
                self._check_only(inner)

    def _schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        domain = domain_of(node.domain)
        if not isinstance(domain, str) or not isinstance(node.op_type, str):
            return None  # Protobuf gives bytes for a name that is not UTF-8.
        return nodes.schema_of(domain, node.op_type, min(self.opsets.get(domain, 1), 2**30))

    def _attributes(self, node: onnx.NodeProto) -> dict[str, AttributeProto]:
        """In a function's body, an attribute may refer to one that the caller has, or has not."""
        return {
            each.name: self.attributes[each.ref_attr_name] if each.ref_attr_name else each
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.attributes
        }

    def _is_custom(self, node: onnx.NodeProto) -> bool:
        key = domain_of(node.domain), node.op_type
        is_defined = key in RULES or (*key, node.overload) in self.model.functions
        return bool(key[0]) and not is_defined and not nodes.has_body(self._schema(node))

    def _problems(self, node: onnx.NodeProto) -> list[str]:
        """What is wrong with a node whatever its inputs are."""
        key, schema = (domain_of(node.domain), node.op_type), self._schema(node)
        attributes = self._attributes(node)
        if function := self.model.functions.get((*key, node.overload)):
            read = {*function.attribute, *(each.name for each in function.attribute_proto)}
            return [f"its function has no attribute '{n}'" for n in attributes if n not in read]
        if self._is_custom(node):
            return []
        if key not in RULES and not nodes.has_body(schema):
            return [NO_RULE]
        found = declared.attribute_problems(schema, attributes) if schema and attributes else []
        return found or (RULES[key].problems(node.input, list(attributes)) if key in RULES else [])

    def _built(self, node: onnx.NodeProto, inputs: list[Value | None]) -> Sequence[Value | None]:
        key, attributes = (domain_of(node.domain), node.op_type), self._attributes(node)
        opset = self.opsets.get(key[0], 1)
        if function := self.model.functions.get((*key, node.overload)):
            return self._call(function, node, inputs, self.definition_of)
        if self._is_custom(node):
            return self._custom(node, inputs)
        if key not in RULES:
            body = nodes.body_of(
                self._schema(node), opset, _with(node, attributes), declared.types_of(inputs)
            )
            return self._call(body, node, inputs, self.definition_of or node.op_type)
        given = {name: self._decoded(each) for name, each in attributes.items()}
        described, results = Node(node.op_type, opset, node.output), None
        if key in FOLDS and all(map(_is_small_and_known, inputs)):
            results = FOLDS[key](described, inputs, given)
        if results is None:
            results = self.chains.build(key[1], inputs, lambda xs: RULES[key](described, xs, given))
        results = list(results) if isinstance(results, tuple | list) else [results]
        results += [None] * (len(node.output) - len(results))
        for number, name in enumerate(node.output):
            if name and results[number] is None:
                raise Unsupported(f"result {number} is not supported")
        return results

    def _custom(self, node: onnx.NodeProto, inputs: list[Value | None]) -> Sequence[Value]:
        """A call that a pass or a back end may take. If none does, the flow phase refuses it."""
        self.refusals.add_custom_op(_name_of(node), self._layer(node))
        types = declared.result_types(node, self._schema(node), inputs, self.types)
        given = {name: self._decoded(each) for name, each in self._attributes(node).items()}
        try:
            results = [declared.described("", type) for type in types]
            operands = [as_tensor(x) for x in inputs]
            named = {
                dimension.dim_param: size
                for name, x in zip(node.input, operands)
                if name in self.types
                for dimension, size in zip(self.types[name].tensor_type.shape.dim, x.shape)
            }
            shapes = [[named.get(n) if isinstance(n, str) else n for n in x.shape] for x in results]
            typed = [(shape, x.dtype) for shape, x in zip(shapes, results)]
            return custom_op(_name_of(node), operands, typed, given)
        except Unsupported:
            raise Unsupported(NO_RULE) from None

    def _call(
        self, function: onnx.FunctionProto, node: onnx.NodeProto, inputs: list, definition_of: str
    ) -> list[Value | None]:
        if self.depth == _DEEPEST_CALL:
            raise self.model.unreadable(f"its function '{function.name}' calls itself")
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise Damaged("it has more inputs or results than its function")
        inner = Scope(
            self.model,
            self.refusals,
            {**self.opsets, **opsets_of(function.opset_import)},
            ChainMap(dict.fromkeys(function.input) | dict(zip(function.input, inputs))),
            {each.name: each.type for each in function.value_info},
            {each.name: each for each in function.attribute_proto} | self._attributes(node),
            self._layer(node),
            definition_of,
            self.depth + 1,
            self.chains,
        )
        wanted = [name and own for name, own in zip(node.output, function.output)]
        return inner._run(function.node, wanted)

    def _decoded(self, attribute: AttributeProto) -> Any:
        if attribute.type == AttributeProto.GRAPH:
            return _Subgraph(self, attribute.g)
        if attribute.type == AttributeProto.UNDEFINED:
            raise Damaged(f"the attribute '{attribute.name}' has no type")
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self.model.array(value)
        return value.decode(errors="replace") if isinstance(value, bytes) else value


@dataclass
class _Subgraph:
    scope: Scope
    proto: onnx.GraphProto

    def __call__(self, *arguments: Value) -> list[Value]:
        return self.scope.graph(self.proto, arguments)


def _name_of(node: onnx.NodeProto) -> str:
    return "::".join(map(str, filter(None, [domain_of(node.domain), node.op_type])))


def _is_small_and_known(value: Value | None) -> bool:
    if not isinstance(value, Known):
        return value is None
    return value.array.size <= MOST_FOLLOWED and value.numpy_type.kind in "biuf"


def _with(node: onnx.NodeProto, attributes: Mapping[str, AttributeProto]) -> onnx.NodeProto:
    copy = onnx.NodeProto(op_type=node.op_type, input=node.input, output=node.output)
    for name, attribute in attributes.items():
        copy.attribute.append(attribute)
        copy.attribute[-1].name = name
    return copy
