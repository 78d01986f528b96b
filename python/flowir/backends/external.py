"""The caller's side of a marked function: its declaration, its checks and its calls."""

from mlir import ir

from flowir.backends.function import Constant, Function
from flowir.backends.marks import EXTERNAL
from flowir.backends.sizes import Sizes, Unsupported
from flowir.dialects import flow
from flowir.ir import (
    build,
    clone,
    constant_value,
    erase,
    erase_dead_ops,
    is_pure,
    terminator,
    walk,
)
from flowir.ir.values import is_tensor
from flowir.support.dtypes import find_record
from flowir.symbolic.polynomial import Size


class External:
    """Takes from a function what its callers must do, and leaves the rest for the back end."""

    def __init__(self, function: Function, constants: dict[ir.Attribute, Constant]) -> None:
        self.function = function
        self._result_dims: list[Size] = []
        # Assertions leave the back end's copy, so callers take them from a second one.
        self._checks = function.op.clone(ip=False).operation
        self._check_ops: list[tuple[ir.Operation, Size | None]] = []
        with function.declining():
            self._check_signature()
            if function.has_body:
                self._prepare_body(constants)

    def _check_signature(self) -> None:
        function = self.function
        if len(function.op.regions[0].blocks) > 1:
            raise Unsupported("it has several blocks")
        for type in [value.type for value in function.arguments] + function.result_types:
            if not find_record(
                type.element_type if isinstance(type, ir.RankedTensorType) else type
            ):
                raise Unsupported(f"{type} cannot be passed to a back end")
        for type in function.result_types:
            if not isinstance(type, ir.RankedTensorType):
                raise Unsupported("it returns a scalar")
            if not function.has_body and not type.has_static_shape:
                raise Unsupported("without a body, the shape of its result is unknown")

    def _prepare_body(self, constants: dict[ir.Attribute, Constant]) -> None:
        function = self.function
        function.results = list(terminator(function.block).operands)
        self._result_dims = [
            function.sizes.dim(result, axis)
            for result in function.results
            for axis in range(result.type.rank)
            if result.type.is_dynamic_dim(axis)
        ]
        self._take_checks()
        erase_dead_ops(function.op)
        function.sizes = Sizes(function.arguments, function.result_types)  # Forgets erased values.
        for op in walk(function.op, "arith.constant"):
            if is_tensor(op.result) and constant_value(op.result) is None:
                attribute = op.attributes["value"]
                if attribute not in constants:
                    constants[attribute] = Constant.of(attribute)
                function.constants[op.result] = constants[attribute]

    def _take_checks(self) -> None:
        """Find the assertions that need no tensor's contents. They move to the callers."""
        function = self.function
        twins = [op.operation for op in self._checks.regions[0].blocks[0].operations]
        ops = function.ops
        available = {value for value in function.arguments if not is_tensor(value)}
        for op, twin in zip(ops, twins, strict=False):
            size = None
            if op.name == "tensor.dim":
                try:
                    size = function.sizes.index(op.result)
                except Unsupported:
                    continue
            elif not available.issuperset(op.operands) or len(op.regions):
                continue
            elif op.name != "cf.assert" and (not is_pure(op) or any(map(is_tensor, op.results))):
                continue
            available.update(op.results)
            self._check_ops.append((twin, size))
            if op.name == "cf.assert":
                erase(op)
        while self._check_ops and self._check_ops[-1][0].name != "cf.assert":
            self._check_ops.pop()

    def declare(self, backend: str) -> None:
        """Build the function's declaration on buffers."""
        function = self.function
        attributes = {EXTERNAL: ir.StringAttr.get(backend)}
        need = function.workspace_bytes
        if need != 0:
            size = (
                ir.IntegerAttr.get(ir.IntegerType.get_signless(64), need)
                if isinstance(need, int)
                else ir.AffineMapAttr.get(function.sizes.affine_map(need))
            )
            attributes["mem.need"] = ir.DictAttr.get({"bytes": size})
        types = [
            ir.MemRefType.get(type.shape, type.element_type)
            if isinstance(type, ir.RankedTensorType)
            else type
            for type in [value.type for value in function.arguments] + function.result_types
        ]
        build.declare_function(function.symbol, types, attributes=attributes)

    def call(self, operands: list[ir.Value]) -> list[ir.Value]:
        """Build a call of the external function, after its checks."""
        function = self.function
        mapping = dict(zip(self._checks.regions[0].blocks[0].arguments, operands, strict=True))
        for op, size in self._check_ops:
            if size is None:
                clone(op, mapping)
            else:
                mapping[op.result] = function.sizes.emit(size, operands)
        dims = [function.sizes.emit(size, operands) for size in self._result_dims]
        untied = [flow.UNTIED] * len(function.result_types)
        call = flow.ExternalCallOp(function.result_types, function.symbol, operands, dims, untied)
        return list(call.results)
