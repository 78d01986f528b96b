"""An ONNX model as a module whose `@main` is the graph."""

from contextlib import suppress
from pathlib import Path

import onnx
from mlir import ir

from flowir.errors import CompileError
from flowir.frontends import ops
from flowir.frontends.onnx import declared, rules
from flowir.frontends.onnx.graphs import Refused, Scope
from flowir.frontends.onnx.model import Damaged, Model, numpy_type
from flowir.frontends.onnx.values import Value, as_tensor
from flowir.frontends.ops import Refusals, Tensor, Unsupported
from flowir.ir.diagnostics import verify_after
from flowir.support.collector import collector_paused


def import_onnx(
    source: Path | bytes | onnx.ModelProto, name: str, context: ir.Context
) -> ir.Module:
    """The source is left unchanged. `name` is what errors call it."""
    rules.load()
    model, module, refusals = Model(source, name), ops.new_module(context), Refusals()
    try:
        with collector_paused(), suppress(Refused):
            _build_main(model, module, refusals)
    except Damaged as error:
        raise model.unreadable(error) from None
    except RecursionError:
        raise model.unreadable("its graphs are nested too deeply") from None
    except MemoryError:
        raise CompileError(f"{name}: out of memory while the model was read") from None
    refusals.raise_if_any(name)
    verify_after(module.operation, "the ONNX importer")
    return module


def _build_main(model: Model, module: ir.Module, refusals: Refusals) -> None:
    graph, inputs = model.proto.graph, {}
    names = [each.name for each in declared.inputs_of(graph)]
    if len(set(names)) < len(names):
        raise Damaged("two inputs have one name")
    for each in declared.inputs_of(graph):
        try:
            inputs[each.name] = declared.described(each.name, each.type)
        except Unsupported as error:
            refusals.add(f"the input '{each.name}'", None, str(error))
    with ops.function(module, "main", [*inputs.values()], dynamic_ones_broadcast=True) as main:
        given = dict(zip(inputs, main.arguments))
        arguments: list = [given.get(name, Refused()) for name in names]
        values = Scope(model, refusals, model.opsets).graph(graph, arguments)
        results = []
        for value, each in zip(values, graph.output):
            try:
                results.append(_result(value, each.type))
            except Unsupported as error:
                refusals.add(f"the output '{each.name}'", None, str(error))
        if not refusals:
            main.finish(results, [str(each.name) for each in graph.output])


def _result(value: Value, type: onnx.TypeProto) -> Tensor:
    """Declared shapes are often stale, and so are not read. The element type has to be right."""
    result, code = as_tensor(value), type.tensor_type.elem_type
    if code and numpy_type(code) != result.dtype.dtype:
        raise Unsupported(f"it is declared as {numpy_type(code)}, but is {result.dtype.numpy_name}")
    return result
