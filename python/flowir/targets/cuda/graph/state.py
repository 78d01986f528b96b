"""The CUDA targets do not keep state yet."""

from dataclasses import dataclass

from mlir import ir

from flowir.ir import Pass, error_at
from flowir.ir.state import state_globals


@dataclass(frozen=True)
class RefuseState(Pass, flag="cuda-refuse-state"):
    """Refuse a program that has state."""

    def run(self, op: ir.Operation) -> None:
        for name, declaration in state_globals(op).items():
            cause = "state is not supported on the CUDA targets: compile for 'cpu'"
            raise error_at(declaration, f"@{name} is mutable, but {cause}")
