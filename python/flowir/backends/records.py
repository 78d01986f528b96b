"""Keep compiled modules and their constants in the module, until they go into the artifact."""

import json
import uuid
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from mlir import ir

from flowir.backends.backend import CompiledModule
from flowir.backends.function import Function
from flowir.ir import array_attribute, constant_array, error_at
from flowir.runtime.attachments import Attachment, Bindings
from flowir.runtime.external_constants import CONSTANTS_KEY
from flowir.support.dtypes import type_name

MODULES = "flow.external_modules"
CONSTANTS = "flow.external_constants"

# IR cannot hold a Python callable, so it holds a key of this table.
_CALLABLE_PREFIX = "callable "
_callables: dict[str, Callable[[Attachment], Bindings]] = {}


def _entries(dictionary: ir.DictAttr) -> dict[str, ir.Attribute]:
    return {entry.name: entry.attr for entry in (dictionary[n] for n in range(len(dictionary)))}


def _blob(data: bytes) -> ir.Attribute:
    array = np.frombuffer(data, np.int8)
    return array_attribute(
        array, ir.RankedTensorType.get([array.size], ir.IntegerType.get_signless(8))
    )


def record(
    module: ir.Operation, backend: str, compiled: CompiledModule, functions: Sequence[Function]
) -> None:
    """Add a compiled module to those that earlier runs recorded."""
    loader = compiled.loader
    if not isinstance(loader, str):
        key = _CALLABLE_PREFIX + uuid.uuid4().hex
        _callables[key], loader = loader, key
    used = {c.name: c.attribute for function in functions for c in function.constants.values()}
    strings = partial(ir.AttrBuilder.get("StrArrayAttr"), context=module.context)
    entry = {
        "backend": ir.StringAttr.get(backend),
        "loader": ir.StringAttr.get(loader),
        "symbols": strings([function.symbol for function in functions]),
        "constants": strings(list(used)),
        "metadata": ir.StringAttr.get(json.dumps(compiled.metadata)),
        "blobs": ir.DictAttr.get({name: _blob(data) for name, data in compiled.blobs.items()}),
    }
    attributes = module.attributes
    modules = list(attributes[MODULES]) if MODULES in attributes else []
    attributes[MODULES] = ir.ArrayAttr.get([*modules, ir.DictAttr.get(entry)])
    stored = _entries(attributes[CONSTANTS]) if CONSTANTS in attributes else {}
    attributes[CONSTANTS] = ir.DictAttr.get(used | stored)


def recorded_symbols(module: ir.Operation) -> set[str]:
    modules = module.attributes[MODULES] if MODULES in module.attributes else []
    return {symbol.value for entry in modules for symbol in entry["symbols"]}


def take_attachments(module: ir.Module | ir.Operation) -> list[Attachment]:
    """Remove the records from `module`, and give them in the form that the runtime loads."""
    op = module.operation
    if MODULES not in op.attributes:
        return []
    arrays = {name: constant_array(a) for name, a in _entries(op.attributes[CONSTANTS]).items()}
    attachments = []
    for entry in op.attributes[MODULES]:
        backend, loader = entry["backend"].value, entry["loader"].value
        if loader.startswith(_CALLABLE_PREFIX) and loader not in _callables:
            raise error_at(op, f"the back end '{backend}' compiled this module in another process")
        constants = {name.value: arrays[name.value] for name in entry["constants"]}
        types = {name: [type_name(a.dtype), list(a.shape)] for name, a in constants.items()}
        metadata = json.loads(entry["metadata"].value) | {CONSTANTS_KEY: types}
        blobs = {name: constant_array(blob) for name, blob in _entries(entry["blobs"]).items()}
        loader = _callables.get(loader, loader)
        attachments.append(Attachment(backend, loader, metadata, blobs | constants))
    del op.attributes[MODULES], op.attributes[CONSTANTS]
    return attachments
