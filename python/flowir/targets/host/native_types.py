"""Cross between MLIR's types and the pointers and 64-bit words of C, before conversion to LLVM.

The crossings are `unrealized_conversion_cast`s, which cancel once everything is converted.
"""

from collections.abc import Sequence

from mlir import ir
from mlir.dialects import arith, builtin, llvm, memref

from flowir.ir import build, error_at

_BLOCK, _DATA, _OFFSET, _SIZES, _STRIDES = range(5)


def i64() -> ir.Type:
    return ir.IntegerType.get_signless(64)


def pointer() -> ir.Type:
    return llvm.PointerType.get()


def word(number: int) -> ir.Value:
    return build.constant(number, i64())


def null() -> ir.Value:
    return llvm.ZeroOp(pointer()).result


def cast(value: ir.Value, type: ir.Type) -> ir.Value:
    """`value` as another type that converts to the same LLVM type."""
    if value.type == type:
        return value
    return builtin.UnrealizedConversionCastOp([type], [value]).results[0]


def array_type(count: int, element: ir.Type) -> ir.Type:
    return ir.Type.parse(f"!llvm.array<{count} x {element}>")  # The bindings have no builder.


def llvm_type(type: ir.Type) -> ir.Type:
    """What upstream converts a type to."""
    if isinstance(type, ir.IndexType):
        return i64()
    if isinstance(type, ir.IntegerType):
        return ir.IntegerType.get_signless(type.width)
    if isinstance(type, ir.MemRefType):
        dims = [array_type(type.rank, i64())] * 2 if type.rank else []
        return llvm.StructType.get_literal([pointer(), pointer(), i64(), *dims])
    if isinstance(type, ir.UnrankedMemRefType):
        return llvm.StructType.get_literal([i64(), pointer()])
    if isinstance(type, ir.ComplexType):
        return llvm.StructType.get_literal([type.element_type] * 2)
    if isinstance(type, ir.VectorType):
        *outer, lanes = type.shape or [1]
        converted = ir.VectorType.get([lanes], llvm_type(type.element_type))
        for count in reversed(outer):
            converted = array_type(count, converted)
        return converted
    return type


def stack_slot(type: ir.Type, count: int, function: ir.Operation) -> ir.Value:
    """Stack memory made once, at the top of `function`, so that a loop does not grow the stack."""
    with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
        return llvm.AllocaOp(pointer(), word(count), type).result


def element_pointer(base: ir.Value, element: ir.Type, *position: int) -> ir.Value:
    return llvm.GEPOp(pointer(), base, [], list(position), element, None).result


def load_word(words: ir.Value, position: int, type: ir.Type) -> ir.Value:
    """Read a scalar or a pointer from the low bytes of a word."""
    address = element_pointer(words, i64(), position)
    if isinstance(type, ir.IntegerType) and type.width == 1:
        return arith.trunci(type, llvm.LoadOp(i64(), address).result)
    return cast(llvm.LoadOp(llvm_type(type), address).result, type)


def store_word(value: ir.Value, words: ir.Value, position: int) -> None:
    """Write a scalar or a pointer. An integer is extended to the whole word."""
    type = value.type
    value = cast(value, llvm_type(type))
    if isinstance(type, ir.IntegerType) and type.width < 64:
        extend = arith.extui if type.width == 1 or type.is_unsigned else arith.extsi
        value = extend(i64(), value)
    llvm.StoreOp(value, element_pointer(words, i64(), position))


def is_identity(type: ir.MemRefType) -> bool:
    layout = type.layout
    return isinstance(layout, ir.AffineMapAttr) and layout.value == ir.AffineMap.get_identity(
        type.rank
    )


def strides_and_offset(type: ir.MemRefType) -> tuple[list[int | None], int | None]:
    """The layout of a memref, with None for what is dynamic."""
    strides, offset = type.get_strides_and_offset()
    dynamic = ir.ShapedType.get_dynamic_stride_or_offset()
    return [None if s == dynamic else s for s in strides], None if offset == dynamic else offset


def require_default_space(type: ir.MemRefType, where: ir.Operation) -> None:
    if type.memory_space is not None:
        raise error_at(where, f"{type} is not supported: host buffers have no memory space")


class Descriptor:
    """The fields of a memref."""

    def __init__(self, buffer: ir.Value) -> None:
        self._type = buffer.type
        self._fields = cast(buffer, llvm_type(buffer.type))

    def _field(self, type: ir.Type, *position: int) -> ir.Value:
        return llvm.ExtractValueOp(type, self._fields, list(position)).result

    def block(self) -> ir.Value:
        """The runtime's record of the allocation, or null."""
        return self._field(pointer(), _BLOCK)

    def address(self) -> ir.Value:
        """Where the first element is."""
        data = self._field(pointer(), _DATA)
        if is_identity(self._type):
            return data
        offset, dynamic = self._field(i64(), _OFFSET), -(1 << 31)
        element = llvm_type(self._type.element_type)
        return llvm.GEPOp(pointer(), data, [offset], [dynamic], element, None).result

    def sizes(self) -> list[ir.Value]:
        return [self._field(i64(), _SIZES, axis) for axis in range(self._type.rank)]

    def strides(self) -> list[ir.Value]:
        return [self._field(i64(), _STRIDES, axis) for axis in range(self._type.rank)]


def memref_at(
    type: ir.MemRefType,
    address: ir.Value,
    dynamic_sizes: Sequence[ir.Value],
    dynamic_strides: Sequence[ir.Value] = (),
    block: ir.Value | None = None,
) -> ir.Value:
    """A memref whose first element is at `address`."""
    identity = is_identity(type)
    strides, offset = ([], 0) if identity else strides_and_offset(type)
    if offset:
        address = element_pointer(address, llvm_type(type.element_type), -offset)
    dynamic = ir.ShapedType.get_dynamic_size()
    byte_type = ir.MemRefType.get([dynamic], ir.IntegerType.get_signless(8))
    fields = llvm.InsertValueOp(llvm.ZeroOp(llvm_type(byte_type)), address, [_DATA]).result
    if block is not None:
        fields = llvm.InsertValueOp(fields, block, [_BLOCK]).result
    data, zero = cast(fields, byte_type), build.index(0)
    if identity:
        return memref.ViewOp(type, data, zero, list(dynamic_sizes)).result
    return memref.ReinterpretCastOp(
        type,
        memref.ViewOp(ir.MemRefType.get([], type.element_type), data, zero, []).result,
        offsets=[zero] if offset is None else [],
        sizes=list(dynamic_sizes),
        strides=list(dynamic_strides),
        static_offsets=[dynamic if offset is None else offset],
        static_sizes=type.shape,
        static_strides=[dynamic if stride is None else stride for stride in strides],
    ).result
