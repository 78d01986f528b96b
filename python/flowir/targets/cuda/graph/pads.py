"""Keep padded images out of memory."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, walk


@dataclass(frozen=True)
class InlinePads(Pass, flag="cuda-inline-pads"):
    """Mark each `tensor.pad` as `flow.inline`, so that it joins the dispatch of each consumer.

    A GPU convolution gathers its tiles anyway, and a test for each element costs it less than a
    kernel that writes the padded image would.
    """

    def run(self, op: ir.Operation) -> None:
        for pad in walk(op, "tensor.pad"):
            pad.attributes["flow.inline"] = ir.UnitAttr.get()
