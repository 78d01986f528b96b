"""What each phase of a pipeline promises, as checks."""

from dataclasses import dataclass
from typing import Literal

from mlir import ir

from flowir.ir import Pass, error_at, symbols, walk


@dataclass(frozen=True)
class CheckPhase(Pass, flag="check-phase"):
    """Refuse a module that does not hold what the phase just before promises.

    After `flow`, all structured ops on tensors are in executables. After `buffers`, no tensor is
    left outside them. After `kernels`, no executable or launch is left.
    """

    phase: Literal["flow", "buffers", "kernels"] = "flow"

    def run(self, op: ir.Operation) -> None:
        breaks, promise = _PROMISES[self.phase]
        for top in symbols(op).values():
            # Kernels are the bulk of a module, and their generators check them.
            is_kernel = top.name == "flow.executable" or "flow.kernel" in top.attributes
            for inner in [top] if is_kernel else [top, *walk(top)]:
                if breaks(inner):
                    raise error_at(inner, f"'{inner.name}' is not supported here: {promise}")


def _has_tensor(op: ir.Operation) -> bool:
    values = [*op.operands, *op.results]
    return any(isinstance(v.type, ir.RankedTensorType | ir.UnrankedTensorType) for v in values)


def _is_undispatched(op: ir.Operation) -> bool:
    is_structured = op.name.startswith(("linalg.", "linalg_ext."))
    return op.name == "flow.dispatch_region" or (is_structured and _has_tensor(op))


_PROMISES = {
    "flow": (_is_undispatched, "the flow phase must leave all work on tensors in executables"),
    "buffers": (_has_tensor, "the buffers phase must leave no tensor outside executables"),
    "kernels": (
        lambda op: op.name in ("flow.executable", "flow.launch"),
        "the kernels phase must turn each executable into a function",
    ),
}
