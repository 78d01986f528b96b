"""Tensor IR on NumPy arrays: the reference for generated code, and the constant folder's means."""

from flowir.interpreter import (  # noqa: F401  (importing a module adds its rules)
    control,
    declared,
    extended,
    floats,
    integers,
    structured,
    tensors,
)
from flowir.interpreter.evaluator import Array, Evaluator, first_unsupported

__all__ = ["Array", "Evaluator", "first_unsupported"]
