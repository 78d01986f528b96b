"""Copy modules between contexts, without copying their weights."""

from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
from mlir import ir

from flowir.ir import array_attribute, bridge, constant_array, has_data, walk
from flowir.ir.diagnostics import verification_error
from flowir.ir.recovery import parse_module

_resource_key = bridge.bytes_function("flowirResourceName")


def copy_module(module: ir.Module, context: ir.Context) -> ir.Module:
    """A copy of `module` in any context, which shares the bytes of its weights."""
    if error := verification_error(module.operation):
        raise error
    text = module.operation.get_asm(
        binary=True, large_resource_limit=0, enable_debug_info=True, assume_verified=True
    )
    copy = parse_module("<module>", context, text)
    originals, copies = _resources(module), _resources(copy)
    weights = {
        _resource_name(copied): constant_array(original)
        for original, copied in zip(originals, copies, strict=True)
        if has_data(original)
    }
    _attach_weights(copy, weights)
    return copy


def _attach_weights(module: ir.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Give data, by name, to the resources of a module that was parsed without them."""

    @cache
    def with_data(resource: ir.Attribute) -> ir.Attribute:
        array = weights.get(_resource_name(resource))
        return resource if array is None else array_attribute(array, resource.type)

    if weights:
        _map_resources(module, with_data)


def _resources(module: ir.Module) -> list[ir.Attribute]:
    found: list[ir.Attribute] = []

    def note(resource: ir.Attribute) -> ir.Attribute:
        found.append(resource)
        return resource

    _map_resources(module, note)
    return found


def _map_resources(module: ir.Module, change: Callable[[ir.Attribute], ir.Attribute]) -> None:
    def visit(attribute: ir.Attribute) -> ir.Attribute:
        if type(attribute) in (ir.Attribute, ir.DenseResourceElementsAttr) and _is_resource(
            attribute
        ):
            return change(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return ir.ArrayAttr.get(list(map(visit, attribute)), module.context)
        if isinstance(attribute, ir.DictAttr):
            entries = [attribute[number] for number in range(len(attribute))]
            return ir.DictAttr.get({e.name: visit(e.attr) for e in entries}, module.context)
        return attribute

    for op in [module.operation, *walk(module)]:
        for key in list(op.attributes):
            if (changed := visit(op.attributes[key])) != op.attributes[key]:
                op.attributes[key] = changed


def _is_resource(attribute: ir.Attribute) -> bool:
    # The bindings do not cast this kind of attribute by themselves.
    try:
        ir.DenseResourceElementsAttr(attribute)
    except ValueError:
        return False
    return True


def _resource_name(attribute: ir.Attribute) -> str:
    return _resource_key(attribute).decode(errors="replace")
