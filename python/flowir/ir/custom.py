"""Custom ops: calls that importers leave for a pass or a back end to take.

The callee has no body, and has the op's name and attributes. The call may say which operand each
dynamic size of its results comes from, and which operands are unsigned.
"""

from typing import Any, NamedTuple

from mlir import ir

from flowir.ir.constants import constant_array, has_data
from flowir.ir.declared import DECLARED
from flowir.ir.functions import callee_name
from flowir.ir.queries import AnyOp, ancestors

CUSTOM_OP, ATTRIBUTES = "flowir.custom_op", "flowir.attributes"
SIZES = "flowir.sizes"
"""An operand and one of its axes, for each dynamic size of the results in turn."""
UNSIGNED = "flowir.unsigned_operands"


class CustomOp(NamedTuple):
    name: str
    """Such as `mylib::swish`, or `com.example::Swish`."""
    attributes: dict[str, Any]
    """As numbers, strings, lists and arrays."""


def custom_op(op: AnyOp) -> CustomOp | None:
    """The custom op that `op` calls, or is if it was declared with `Op`. None for any other."""
    op = op.operation
    if op.name in DECLARED:
        names = [field.name for field in DECLARED[op.name]._attributes]
        return CustomOp(op.name, {name: _plain(op.attributes[name]) for name in names})
    if op.name != "func.call":
        return None
    marked = op if CUSTOM_OP in op.attributes else _callee(op)
    name = marked.attributes.get(CUSTOM_OP) if marked is not None else None
    if marked is None or not isinstance(name, ir.StringAttr):
        return None
    given = marked.attributes.get(ATTRIBUTES)
    return CustomOp(name.value, _plain(given) if isinstance(given, ir.DictAttr) else {})


def copy_marks(callee: ir.Operation, call: ir.Operation) -> None:
    """Let a call be known as a custom op outside its module too."""
    for key in (CUSTOM_OP, ATTRIBUTES):
        if key in callee.attributes:
            call.attributes[key] = callee.attributes[key]


def numbers_on(call: ir.Operation, key: str) -> list[int]:
    attribute = call.attributes.get(key)
    return list(attribute) if isinstance(attribute, ir.DenseI64ArrayAttr) else []


def _callee(call: ir.Operation) -> ir.Operation | None:
    module = next((op for op in ancestors(call) if op.name == "builtin.module"), None)
    table, name = ir.SymbolTable(module) if module is not None else {}, callee_name(call)
    return table[name].operation if name in table else None


def _plain(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DictAttr):
        return {entry.name: _plain(entry.attr) for entry in attribute}
    if isinstance(attribute, ir.ArrayAttr):
        return list(map(_plain, attribute))
    if isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr | ir.StringAttr):
        return attribute.value
    return constant_array(attribute) if has_data(attribute) else attribute
