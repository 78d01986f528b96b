"""The `mem` dialect: workspaces, views of them, and reference counts."""

from mlir import ir

from flowir.dialects._mem_ops_gen import *  # noqa: F403


def workspace_type(context: ir.Context | None = None) -> ir.Type:
    """The type `!mem.workspace`, by default in the current context."""
    return ir.Type.parse("!mem.workspace", context)


def is_workspace(type: ir.Type) -> bool:
    # Upstream's types have classes of their own, which rules them out at no cost.
    return type.__class__ is ir.Type and type == workspace_type(type.context)
