"""Operators of `torch.library` that FlowIR does not know become calls, for a back end to take."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from flowir.frontends import ops
from flowir.frontends.torch.registry import dtype_from_torch
from flowir.frontends.torch.symbols import Symbols, expression_of
from flowir.frontends.torch.values import is_complex


def is_custom(operator: Any) -> bool:
    is_operator = isinstance(operator, torch._ops.OpOverload)
    return is_operator and operator.namespace not in ("aten", "prims", "prim", "quantized")


def call_custom_op(operator: Any, args: Any, kwargs: Any, expected: Any, symbols: Symbols) -> Any:
    """Its tensors are the operands, in order, and its other arguments the attributes."""
    operands, attributes = [], {}
    for number, parameter in enumerate(operator._schema.arguments):
        value = (
            args[number]
            if number < len(args)
            else kwargs.get(parameter.name, parameter.default_value)
        )
        if tensors := [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, ops.Tensor)]:
            operands += tensors
        else:
            is_dtype = isinstance(value, torch.dtype)
            attributes[parameter.name] = dtype_from_torch(value) if is_dtype else value
    fakes = pytree.tree_leaves(expected)
    if is_complex(fakes) or not all(isinstance(fake, torch.Tensor) for fake in fakes):
        raise ops.Unsupported("a custom op must give real tensors")

    def size(theirs: Any) -> ops.Size | None:
        expression = expression_of(theirs)
        return (
            symbols.value(theirs)
            if isinstance(expression, int) or symbols.knows(expression)
            else None
        )

    types = [(list(map(size, fake.shape)), dtype_from_torch(fake.dtype)) for fake in fakes]
    results = ops.custom_op(operator._schema.name, operands, types, attributes)
    return pytree.tree_unflatten(results, pytree.tree_structure(expected))
