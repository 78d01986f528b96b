"""Tensor constants as read-only globals."""

from mlir import ir
from mlir.dialects import memref

from flowir.passes.buffers.buffers import buffer_type
from flowir.passes.buffers.program import Program


class Constants:
    """One global for each distinct constant. It shares the attribute, so no data is copied."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._names: dict[ir.Attribute, str] = {}

    def buffer(self, constant: ir.Operation) -> ir.Value:
        value, type = constant.attributes["value"], buffer_type(constant.result.type)
        if value not in self._names:
            name = self._names[value] = self._program.fresh_name(f"constant_{len(self._names)}")
            with ir.InsertionPoint.at_block_begin(self._program.module.regions[0].blocks[0]):
                self._program.symbols[name] = memref.GlobalOp(
                    name, type, sym_visibility="private", initial_value=value, constant=True
                ).operation
        return memref.GetGlobalOp(type, self._names[value]).result
