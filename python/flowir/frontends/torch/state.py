"""The buffers that a model changes, as globals that all its entry functions share."""

from collections.abc import Collection

import torch
from mlir import ir
from mlir.dialects import ml_program

from flowir.errors import CompileError
from flowir.frontends import ops
from flowir.frontends.torch.export import NAME, WRAPPED
from flowir.frontends.torch.registry import dtype_from_torch
from flowir.frontends.torch_arrays import to_numpy
from flowir.ir import array_attribute
from flowir.ir.slices import tensor_type


class StateBuffers:
    """A buffer is known by its memory, since one tensor may have several names."""

    def __init__(self, module: ir.Module, reserved: Collection[str]) -> None:
        self._module, self._names = module, set(reserved)
        self._globals: dict[int, tuple[torch.Tensor, str]] = {}

    def declare(self, name: str, buffer: torch.Tensor) -> None:
        if self.find(name, buffer) or not buffer.numel():
            return
        name = name.removeprefix(f"{WRAPPED}.")
        try:
            if buffer.is_complex():
                raise ops.Unsupported("it is complex")
            dtype = dtype_from_torch(buffer.dtype)
        except ops.Unsupported as refusal:
            raise CompileError(f"{NAME}: buffer '{name}' cannot be state: {refusal}") from None
        while name in self._names:
            name += "_"
        self._names.add(name)
        self._globals[_memory(buffer)] = buffer, name
        with self._module.context, ops.location(name), ir.InsertionPoint(self._module.body):
            type, initial = tensor_type(buffer.shape, ops.ir_type(dtype)), None
            if buffer.contiguous().view(-1).view(torch.uint8).any():
                array = to_numpy(buffer.detach()).copy()
                signless = array.view(f"i{dtype.bytes}") if dtype.kind == "unsigned" else array
                initial = array_attribute(signless, type)
            ml_program.GlobalOp(
                name, type, is_mutable=True, value=initial, sym_visibility="private"
            )

    def find(self, name: str, tensor: object) -> str | None:
        """The global of a tensor of the model, if it is state."""
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
            return None
        if _memory(tensor) not in self._globals:
            return None
        buffer, symbol = self._globals[_memory(tensor)]
        if not (tensor.is_set_to(buffer) and tensor.dtype == buffer.dtype):
            other = name.removeprefix(f"{WRAPPED}.")
            raise CompileError(f"{NAME}: '{other}' shares memory with '{symbol}', which is state")
        return symbol


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def load(symbol: str, buffer: torch.Tensor) -> ops.Tensor:
    dtype = dtype_from_torch(buffer.dtype)
    type = tensor_type(buffer.shape, ops.ir_type(dtype))
    return ops.from_value(ml_program.GlobalLoadOp(type, [symbol]).result, dtype)


def store(symbol: str, buffer: torch.Tensor, value: ops.Tensor) -> None:
    value = ops.expand(value.to(dtype_from_torch(buffer.dtype)), buffer.shape)
    ml_program.GlobalStoreOp([symbol], ops.with_shape(value, buffer.shape).value)
