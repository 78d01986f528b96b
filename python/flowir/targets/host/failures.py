"""Find the sizes or the index that made a check fail, for its message."""

from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, vector

from flowir.ir import build, constant_value, defining_op, producer

_Predicate = arith.CmpIPredicate
_DENIALS = {
    _Predicate.eq: "%lld is not %lld",
    _Predicate.slt: "%lld is not less than %lld",
    _Predicate.sle: "%lld is more than %lld",
    _Predicate.sgt: "%lld is not more than %lld",
    _Predicate.sge: "%lld is less than %lld",
    _Predicate.ult: "%lld is not in [0, %lld)",
    _Predicate.ule: "%lld is not in [0, %lld]",
}
_MIRRORED = {_Predicate.ugt: _Predicate.ult, _Predicate.uge: _Predicate.ule}


class Denial(NamedTuple):
    """A format of `printf`, and its two values."""

    format: str
    values: list[ir.Value]


def denial(condition: ir.Value) -> Denial | None:
    """Build what explains that `condition` is false, if it compares sizes or indices."""
    reduction = producer(condition, "vector.reduction")
    lanes = None
    if reduction and len(reduction.operands) == 1:
        if reduction.attributes["kind"] == ir.Attribute.parse("#vector.kind<and>"):
            condition = lanes = reduction.operands[0]
    comparison = _false_comparison(condition)
    if comparison is None:
        return None
    predicate, values = comparison.attributes["predicate"].value, list(comparison.operands)
    if predicate in _MIRRORED:
        predicate, values = _MIRRORED[predicate], values[::-1]
    is_vector = isinstance(values[0].type, ir.VectorType)
    element = values[0].type.element_type if is_vector else values[0].type
    is_index = isinstance(element, ir.IndexType) or (is_vector and element.width >= 32)
    if predicate not in _DENIALS or not is_index or (is_vector and lanes is None):
        return None
    if is_vector:
        lane = _first_false(lanes)
        values = [vector.extract(v, [lane], [ir.ShapedType.get_dynamic_size()]) for v in values]
    if not isinstance(element, ir.IndexType):
        values = [arith.index_cast(ir.IndexType.get(), value) for value in values]
    return Denial(_DENIALS[predicate], values)


def _false_comparison(condition: ir.Value) -> ir.Operation | None:
    """An integer comparison that is false wherever `condition` is."""
    op = defining_op(condition)
    if op is None or op.name == "arith.cmpi":
        return op
    if op.name == "arith.ori":
        return _false_comparison(op.operands[0]) or _false_comparison(op.operands[1])
    if op.name == "arith.select" and constant_value(op.operands[2]):  # Lanes that a mask excuses.
        return _false_comparison(op.operands[1])
    return None


def _first_false(lanes: ir.Value) -> ir.Value:
    type = ir.VectorType.get(lanes.type.shape, ir.IndexType.get())
    last = build.constant(type.shape[0] - 1, type)
    numbers = arith.select(lanes, last, vector.step(type))
    return vector.ReductionOp(type.element_type, vector.CombiningKind.MINUI, numbers).result
