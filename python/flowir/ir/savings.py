"""A module's memory limit, and the record of what was changed to save memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mlir import ir

from flowir.ir.diagnostics import error_at
from flowir.ir.remarks import explain

MEMORY_LIMIT = "flowir.memory_limit"
_SAVINGS = "flowir.savings"
_COUNTS = ("extra_operations", "extra_bytes")


def memory_limit(module: ir.Operation) -> int | None:
    """The most bytes that the workspace of an entry function may have."""
    limit = module.attributes.get(MEMORY_LIMIT)
    if limit is not None and not (isinstance(limit, ir.IntegerAttr) and limit.value >= 0):
        raise error_at(module, f"{MEMORY_LIMIT} must be a number of bytes, not {limit}")
    return None if limit is None else int(limit.value)


@dataclass(frozen=True)
class Saving:
    """The counts are estimates of the work that it adds. None is one that depends on the shapes."""

    kind: Literal["sliced", "recomputed", "kernel"]
    description: str
    ops: Sequence[ir.Operation]
    extra_operations: int | None = None
    extra_bytes: int | None = None


def record_saving(function: ir.Operation, saving: Saving) -> None:
    explain("memory", saving.ops[0], saving.description)
    integer = ir.IntegerType.get_signless(64)
    counts = {name: getattr(saving, name) for name in _COUNTS}
    fields = {
        "kind": ir.StringAttr.get(saving.kind),
        "description": ir.StringAttr.get(saving.description),
        "first": saving.ops[0].location.attr,
        "last": saving.ops[-1].location.attr,
        **{
            name: ir.IntegerAttr.get(integer, min(count, 2**63 - 1))
            for name, count in counts.items()
            if count is not None
        },
    }
    earlier = function.attributes.get(_SAVINGS, ())
    function.attributes[_SAVINGS] = ir.ArrayAttr.get([*earlier, ir.DictAttr.get(fields)])


def savings_of(function: ir.Operation) -> list[dict[str, Any]]:
    """What `record_saving` left. `first` and `last` are locations."""
    return [
        {
            **{name: fields[name].value for name in ("kind", "description")},
            **{name: ir.Location.from_attr(fields[name]) for name in ("first", "last")},
            **{name: fields[name].value if name in fields else None for name in _COUNTS},
        }
        for fields in function.attributes.get(_SAVINGS, ())
    ]
