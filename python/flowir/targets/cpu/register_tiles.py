"""The register tile that a CPU's products use, and that its weights are packed for."""

from mlir import ir

from flowir.kernel.arithmetic import widened
from flowir.kernel.register_tile import RegisterTile, fma_tile
from flowir.support.dtypes import byte_size
from flowir.targets.host.machine import Machine


def register_tile(machine: Machine, result: ir.Type) -> RegisterTile:
    """Six rows of accumulators, which fill three quarters of the registers."""
    row_bytes = machine.vector_registers // 8 * machine.vector_bytes
    return fma_tile(widened(result), 6, row_bytes // max(4, byte_size(result)), machine.has_fma)
