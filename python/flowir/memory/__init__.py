"""Memory planning and its reports. Nothing here needs MLIR."""

from flowir.memory.planner import lower_bound, plan

__all__ = ["lower_bound", "plan"]
