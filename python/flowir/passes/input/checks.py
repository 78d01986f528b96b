"""Refuse what FlowIR cannot compile, with a location, and check what the phase promises."""

import math
from dataclasses import dataclass

from mlir import ir

from flowir.errors import CompileError
from flowir.ir import Pass, constant_array, constant_value, error_at, has_data, symbols, walk
from flowir.ir.custom import CUSTOM_OP
from flowir.ir.declared import DECLARED
from flowir.ir.functions import is_entry
from flowir.ir.slices import MEMREF_RESHAPES, RESHAPES, groups_of
from flowir.ir.values import MOST_ELEMENTS, is_buffer, is_tensor
from flowir.support.dtypes import ELEMENT_TYPES, find_record

# Ops of these may not touch tensors. They are host code, or a schedule's GPU kernel.
_BUFFER_DIALECTS = {"memref", "vector", "gpu", "nvvm", "index", "affine", "sched", "mem"}
_DIALECTS = _BUFFER_DIALECTS | {
    *("func", "arith", "math", "scf", "cf", "tensor", "linalg", "linalg_ext", "tosa", "flow"),
}
GLOBAL, GLOBAL_STORE = "ml_program.global", "ml_program.global_store"
GLOBAL_LOADS = ("ml_program.global_load", "ml_program.global_load_const")
_OTHER_OPS = {
    *(GLOBAL, *GLOBAL_LOADS, GLOBAL_STORE),
    *("bufferization.to_tensor", "bufferization.to_buffer", "bufferization.alloc_tensor"),
    *("bufferization.materialize_in_destination", "ub.poison", "llvm.extractvalue"),
}
_ON_TENSORS_BEFORE_LOWERING = {"affine.for", "affine.if", "affine.yield"}
_UNSUPPORTED_OPS = {
    *("func.constant", "func.call_indirect", "arith.scaling_extf", "arith.scaling_truncf"),
    *("tosa.custom", "tosa.variable", "tosa.variable_read", "tosa.variable_write"),
    "linalg_ext.winograd_transform",
}

_TENSOR_OPS_AFTER = {
    *("linalg.generic", "arith.constant", "arith.select", "tensor.empty", "tensor.dim"),
    *(*RESHAPES, "tensor.extract"),
    *("tensor.insert", "tensor.extract_slice", "tensor.insert_slice", "tensor.from_elements"),
    *("tensor.concat", "tensor.pad", "scf.if", "scf.for", "scf.while", "scf.yield"),
    *("scf.condition", "bufferization.to_tensor", "bufferization.to_buffer"),
}
_TENSOR_DIALECTS_AFTER = {"linalg_ext", "cf", "func", "flow"}
WITH_SCALAR_BODY = {
    *("linalg.generic", "linalg_ext.arg_compare", "linalg_ext.topk", "linalg_ext.scan"),
    "linalg_ext.scatter",
}
_DIALECTS_IN_BODY = {"arith", "math", "scf"}
_OTHER_OPS_IN_BODY = {
    *("linalg.index", "linalg.yield", "linalg_ext.yield", "tensor.extract", "tensor.dim"),
    "cf.assert",
}


@dataclass(frozen=True)
class CheckInput(Pass, flag="input-check"):
    """Refuse a program with no entry function, or with an op, type or constant it cannot have."""

    def run(self, op: ir.Operation) -> None:
        named = symbols(op)
        if not any(is_entry(symbol) for symbol in named.values()):
            raise error_at(op, "there is no entry function: no public func.func has a body")
        _check_axes(op)
        checked: set[ir.Type] = set()
        for inner in walk(op):
            _check_op(inner, named)
            for value in _defined_values(inner):
                if value.type not in checked:
                    checked.add(value.type)
                    if problem := _problem_with(value.type):
                        raise error_at(inner, f"type {value.type} is not supported: {problem}")


@dataclass(frozen=True)
class VerifyInputPhase(Pass, flag="input-verify"):
    """Check that only the ops that later phases know are left on tensors and in scalar bodies."""

    def run(self, op: ir.Operation) -> None:
        _check_axes(op)  # Folding may have made an axis constant.
        for inner in walk(op):
            name = inner.name
            if name in WITH_SCALAR_BODY and len(inner.results):
                for scalar in walk(inner):
                    _check_scalar_op(scalar, name)
            known = name in _TENSOR_OPS_AFTER or _dialect(name) in _TENSOR_DIALECTS_AFTER
            known = known or name in DECLARED
            if _dialect(name) == "tosa" or (not known and touches_tensors(inner)):
                raise error_at(inner, f"this form of '{name}' is not supported")
            on_buffers = name == "linalg.generic" and any(map(is_buffer, inner.operands))
            if on_buffers and touches_tensors(inner):
                raise error_at(inner, "a linalg op on both tensors and memrefs is not supported")


def touches_tensors(op: ir.Operation) -> bool:
    return any(map(is_tensor, (*op.operands, *op.results)))


def _dialect(name: str) -> str:
    return name.partition(".")[0]


def _check_scalar_op(op: ir.Operation, parent: str) -> None:
    name = op.name
    if not (name in _OTHER_OPS_IN_BODY or _dialect(name) in _DIALECTS_IN_BODY or name in DECLARED):
        raise error_at(op, f"'{name}' is not supported inside '{parent}'")


def _is_from_backend(function: ir.Operation) -> bool:
    return any(key in function.attributes for key in ("flow.external", "flow.codegen", CUSTOM_OP))


def _defined_values(op: ir.Operation) -> list[ir.Value]:
    arguments = [each for region in op.regions for block in region for each in block.arguments]
    return [*op.results, *arguments]


def _check_op(op: ir.Operation, named: dict[str, ir.Operation]) -> None:
    name, dialect = op.name, _dialect(op.name)
    if name in _UNSUPPORTED_OPS or not (
        dialect in _DIALECTS or name in _OTHER_OPS or name in DECLARED
    ):
        raise error_at(op, f"op '{name}' is not supported")
    if dialect in _BUFFER_DIALECTS and name not in _ON_TENSORS_BEFORE_LOWERING:
        if touches_tensors(op):
            raise error_at(op, f"op '{name}' is not supported on tensors")
    if name == "func.call":
        callee = named.get(op.opview.callee.value)
        if callee and callee.opview.is_external and not _is_from_backend(callee):
            raise error_at(op, f"call to {op.opview.callee}, which has no body")
    if name == GLOBAL:
        _check_global(op)
    if key := _DATA_ATTRIBUTES.get(name):
        if key in op.attributes and not isinstance(op.attributes[key], ir.UnitAttr):
            _check_data(op, op.attributes[key])


def _check_global(op: ir.Operation) -> None:
    type, value = op.attributes["type"].value, op.attributes.get("value")
    is_tensor = isinstance(type, ir.RankedTensorType)
    problem = _problem_with(type)
    if not (type.has_static_shape if is_tensor else find_record(type)):
        problem = "a global is a number, or a tensor whose shape is static"
    if problem:
        raise error_at(op, f"type {type} is not supported: {problem}")
    if value is not None:
        is_data = has_data(value) if is_tensor else isinstance(value, _NUMBERS)
        if not is_data or value.type != type:
            raise error_at(op, f"the global's initial value must be a constant of type {type}")
        _check_data(op, value)


def _check_axes(root: ir.Operation) -> None:
    """Upstream's verifiers let these through, and its accessors then assert."""
    for op in walk(root, ("tensor.dim", "memref.dim")):
        axis, type = constant_value(op.operands[1]), op.operands[0].type
        if axis is not None and type.has_rank and not 0 <= axis < type.rank:
            raise error_at(op, f"{type} has no dimension {axis}")
    for op in walk(root, [name for name in RESHAPES + MEMREF_RESHAPES if name.endswith("_shape")]):
        axes = [axis for group in groups_of(op) for axis in group]
        if axes != list(range(len(axes))):
            raise error_at(op, f"the reassociation must name each dimension in order, not {axes}")


_NUMBERS = ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr
_DATA_ATTRIBUTES = {
    "arith.constant": "value",
    "tosa.const": "values",
    "memref.global": "initial_value",
}


def _check_data(op: ir.Operation, attribute: ir.Attribute) -> None:
    shaped = attribute.type
    if not isinstance(shaped, ir.RankedTensorType) or _problem_with(shaped):
        return
    try:
        constant_array(attribute)
    except CompileError as error:
        raise error_at(op, str(error)) from None


def _problem_with(type: ir.Type) -> str | None:
    if isinstance(type, ir.UnrankedTensorType | ir.UnrankedMemRefType):
        return "it is unranked"
    if isinstance(type, ir.RankedTensorType) and type.encoding is not None:
        return "it has an encoding"
    if isinstance(type, ir.RankedTensorType | ir.MemRefType):
        if math.prod(size for size in type.shape if size > 0) > MOST_ELEMENTS:
            return "its size overflows the limit of 2^48 elements"
        if not find_record(type.element_type):
            return f"elements must be one of {', '.join(ELEMENT_TYPES)}"
    elif isinstance(type, ir.VectorType):
        return _problem_with(type.element_type)
    elif isinstance(type, ir.FloatType | ir.ComplexType) and not find_record(type):
        return "floats must be f16, bf16, f32 or f64"
    return None
