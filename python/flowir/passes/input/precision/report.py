"""What `precision` did to each layer. The module keeps it, for the report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mlir import ir

_ATTRIBUTE = "flowir.layers"


class Row(NamedTuple):
    layer: str | None
    kind: str
    precision: str
    bytes: int
    weight_error: float


def record_rows(module: ir.Operation, rows: Sequence[Row]) -> None:
    def attribute(value: str | float) -> ir.Attribute:
        if isinstance(value, str):
            return ir.StringAttr.get(value)
        if isinstance(value, int):
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        return ir.FloatAttr.get_f64(value)

    records = [
        {key: attribute(value) for key, value in row._asdict().items() if value is not None}
        for row in rows
    ]
    module.attributes[_ATTRIBUTE] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, records)))


def precision_report(module: ir.Operation) -> dict[str, Any]:
    """The report's `layers`, if a precision was asked for."""
    if _ATTRIBUTE not in module.attributes:
        return {}
    rows = [
        {key: record[key].value if key in record else None for key in Row._fields}
        for record in module.attributes[_ATTRIBUTE]
    ]
    return {"layers": rows}
