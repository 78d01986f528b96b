"""Passes for the tests of flowir-opt."""

from dataclasses import dataclass, field
from typing import Literal

from mlir import ir

from flowir.ir import Pass, error_at, remark_at, run_pipeline, walk


@dataclass(frozen=True)
class Echo(Pass, flag="echo"):
    """Report the options as a remark."""

    max_count: int = field(default=3, metadata={"help": "how many at most"})
    scale: float = 1.0
    loud: bool = False
    names: tuple[str, ...] = ()
    mode: Literal["fast", "best"] = "fast"

    def run(self, op: ir.Operation) -> None:
        remark_at(op, repr(self))


@dataclass(frozen=True)
class Misbehave(Pass, flag="misbehave"):
    """Make the mistake that each function is named after."""

    def run(self, op: ir.Operation) -> None:
        first = walk(op)[0]
        match op.attributes["sym_name"].value:
            case "refuses":
                raise error_at(first, "I do not like this op")
            case "raises":
                raise KeyError("oops")
            case "erases_used":
                first.erase()
            case "erases_itself":
                op.erase()
            case "runs_upstream":
                run_pipeline(op, ["convert-arith-to-llvm", "canonicalize"])
                remark_at(op, walk(op)[0].name)
