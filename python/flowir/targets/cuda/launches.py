"""What the passes that make `gpu.launch` ops have in common."""

from mlir import ir
from mlir.dialects import gpu

from flowir.ir import ancestors, build

WARP = 32
_USUAL_BLOCK = 256


def block_size(threads: int | None) -> int:
    """The size of a block, for this many independent threads or an unknown number."""
    if threads is None:
        return _USUAL_BLOCK
    return min(_USUAL_BLOCK, max(WARP, -(-threads // WARP) * WARP))


def create_launch(
    blocks: build.Size, threads: int, shared_bytes: ir.Value | None = None
) -> ir.Operation:
    """A one-dimensional launch whose body holds only its terminator."""
    one = build.index(1)
    grid, block = (build.index(blocks), one, one), (build.index(threads), one, one)
    op = gpu.LaunchOp(grid, block, dynamic_shared_memory_size=shared_bytes)
    with ir.InsertionPoint(op.regions[0].blocks[0]):
        gpu.terminator()
    return op.operation


def launch_around(op: ir.Operation) -> ir.Operation | None:
    return next((parent for parent in ancestors(op) if parent.name == "gpu.launch"), None)
