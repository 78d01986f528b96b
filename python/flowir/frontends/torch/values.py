"""Between PyTorch's tensors, real or fake, and ours."""

from typing import Any

import torch

from flowir.frontends import ops
from flowir.frontends.torch.registry import dtype_from_torch
from flowir.frontends.torch.symbols import SYMBOLIC, Symbols, expression_of
from flowir.frontends.torch_arrays import to_numpy
from flowir.ir.values import MOST_ELEMENTS


class Weights:
    """Copies each tensor of a model once, also if it is tied or several functions read it."""

    def __init__(self) -> None:
        self._copies: dict[object, tuple[torch.Tensor, Any]] = {}

    def constant(self, tensor: torch.Tensor) -> ops.Tensor | ops.Complex:
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized:
            raise ops.Unsupported("a weight is sparse or quantized, or has no data")
        dtype_from_torch(tensor.dtype)
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            tensor = tensor.detach().resolve_conj().resolve_neg()
            if tensor.is_complex():
                return ops.Complex(self._real(tensor.real), self._real(tensor.imag))
            return self._real(tensor)

    def _real(self, tensor: torch.Tensor) -> ops.Tensor:
        key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._copies:  # The tensor is kept, so that its address is not reused.
            self._copies[key] = tensor, to_numpy(tensor).copy()
        return ops.constant(self._copies[key][1])


def is_complex(fake: Any) -> bool:
    if isinstance(fake, tuple | list):
        return any(map(is_complex, fake))
    return isinstance(fake, complex) or (isinstance(fake, torch.Tensor) and fake.dtype.is_complex)


def conformed(value: Any, fake: Any, symbols: Symbols) -> Any:
    """A rule's result, with the types and the static sizes that PyTorch gives it."""
    if value is None or fake is None:
        return value
    if isinstance(fake, tuple | list):
        values = [value] if isinstance(value, ops.Tensor) else value
        return [conformed(one, like, symbols) for one, like in zip(values, fake)]
    if not isinstance(fake, torch.Tensor):
        symbols.learn(fake, value)
        return value
    if fake.layout != torch.strided:
        raise ops.Unsupported("sparse tensors are not supported")
    if fake.dtype.is_complex:
        return ops.Complex.of(value).each(lambda part: _conformed_tensor(part, fake, symbols))
    return _conformed_tensor(value, fake, symbols)


def _conformed_tensor(x: ops.Tensor, fake: torch.Tensor, symbols: Symbols) -> ops.Tensor:
    x, message = x.to(dtype_from_torch(fake.dtype)), "FlowIR and PyTorch disagree about its shape"
    if x.rank != fake.dim():
        raise ops.Unsupported(message)
    shape = list(x.shape)
    for axis, theirs in enumerate(fake.shape):
        if isinstance(static := expression_of(theirs), int):
            ops.require_equal(shape[axis], static, message)
            shape[axis] = static
        else:
            symbols.learn(theirs, shape[axis])
    return x if tuple(shape) == x.shape else ops.with_shape(x, shape)


def stand_in(fake: Any) -> Any:
    """A value like `fake` for an op that was refused, so that the ops after it can be tried."""
    if isinstance(fake, tuple | list):
        return list(map(stand_in, fake))
    if isinstance(fake, torch.SymInt):
        return _any_size(fake)
    if isinstance(fake, SYMBOLIC):
        return ops.scalar(0, ops.F64 if isinstance(fake, torch.SymFloat) else ops.BOOL)
    if not isinstance(fake, torch.Tensor):
        return fake
    try:
        dtype = dtype_from_torch(fake.dtype)
    except ops.Unsupported:
        dtype = ops.F32
    x = ops.empty(list(map(_any_size, fake.shape)), dtype)
    return ops.Complex(x, x) if fake.dtype.is_complex else x


def _any_size(size: Any) -> ops.Size:
    if isinstance(static := expression_of(size), int):
        return static
    return ops.size_min(ops.size_max(ops.as_size(ops.scalar(0)), 0), MOST_ELEMENTS)
