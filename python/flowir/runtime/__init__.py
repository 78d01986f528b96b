"""Load and call compiled programs. Nothing in this package imports MLIR."""

from flowir.runtime.buffers import aligned_empty, allocation_stats, checking

__all__ = ["aligned_empty", "allocation_stats", "checking"]
