"""The `mem` dialect: workspaces, views of them, and reference counts."""

from mlir import ir

from flowir.dialects._mem_ops_gen import *  # noqa: F403


def workspace_type() -> ir.Type:
    """The type `!mem.workspace`, in the current context."""
    return ir.Type.parse("!mem.workspace")
