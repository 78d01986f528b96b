"""Refuse the custom ops that are left when passes and back ends have had their turn."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, custom_op, walk
from flowir.ir.declared import DECLARED
from flowir.ir.diagnostics import file_position
from flowir.ir.layers import layer_of


@dataclass(frozen=True)
class RefuseCustomOps(Pass, flag="flow-refuse-custom-ops"):
    """Fail if a custom op, or an op of a declared dialect, is still there. It names each once."""

    def run(self, op: ir.Operation) -> None:
        left = [
            (inner, c) for inner in walk(op, ["func.call", *DECLARED]) if (c := custom_op(inner))
        ]
        if not left:
            return
        from flowir.frontends.ops.refusals import NO_RULE, Refusals

        refusals = Refusals()
        for inner, custom in left:
            refusals.add(
                custom.name, layer_of(inner), f"{NO_RULE}, and no pass or back end takes it"
            )
        refusals.raise_if_any(file_position(left[0][0].location) or "the model")
