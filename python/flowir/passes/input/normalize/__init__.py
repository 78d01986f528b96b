"""Bring every supported op into the small set that later phases know."""

from flowir.passes.input.normalize.ops import DefinePoison, Normalize

__all__ = ["DefinePoison", "Normalize"]
