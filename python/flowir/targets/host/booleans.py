"""Keep booleans in memory as bytes, as NumPy does."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from flowir.ir import Pass, build, walk
from flowir.kernel.arithmetic import element_of, like, storage_type
from flowir.targets.host.native_types import cast

# For each op, which operand is the buffer, and which is a value of its element type, if any.
_ACCESSES = {
    "memref.load": (0, None),
    "memref.store": (1, 0),
    "vector.load": (0, None),
    "vector.store": (1, 0),
    "vector.maskedload": (0, -1),
    "vector.maskedstore": (0, -1),
    "vector.gather": (0, -1),
    "vector.scatter": (0, -1),
    "vector.expandload": (0, -1),
    "vector.compressstore": (0, -1),
    "vector.transfer_read": (0, "padding"),
    "vector.transfer_write": (1, 0),
}


@dataclass(frozen=True)
class StoreBooleansAsBytes(Pass, flag="host-booleans-to-bytes", needs="kernels"):
    """Load and store the elements of `i1`, `i2` and `i4` memrefs as `i8`.

    LLVM packs vectors of `i1` into bits, and the pinned MLIR aborts on a scalar `i1` access. Both
    types take a byte an element and have the same descriptor, so only the accesses change.
    """

    def run(self, op: ir.Operation) -> None:
        for access in walk(op, _ACCESSES):
            buffer, value = _ACCESSES[access.name]
            element = access.operands[buffer].type.element_type
            if storage_type(element) != element:
                if value == "padding":
                    value = 1 + access.operands[buffer].type.rank
                with access.location:
                    _access_bytes(access, buffer, value)  # type: ignore[arg-type]


def _with_bytes(type: ir.Type) -> ir.Type:
    byte = ir.IntegerType.get_signless(8)
    if isinstance(type, ir.MemRefType):
        return ir.MemRefType.get(type.shape, byte, type.layout, type.memory_space)
    return like(type, byte)


def _access_bytes(access: ir.Operation, buffer: int, value: int | None) -> None:
    operands = access.operands
    with ir.InsertionPoint(access):
        operands[buffer] = cast(operands[buffer], _with_bytes(operands[buffer].type))
        if value is not None:
            value %= len(operands)
            operands[value] = arith.extui(_with_bytes(operands[value].type), operands[value])
    for loaded in access.results:
        narrow, type = loaded.type, _with_bytes(loaded.type)
        loaded.set_type(type)
        with ir.InsertionPoint.after(access):
            if element_of(narrow).width == 1:
                test = arith.CmpIOp(arith.CmpIPredicate.ne, loaded, build.constant(0, type))
            else:
                test = arith.TruncIOp(narrow, loaded)
        loaded.replace_all_uses_except(test.result, test.operation)
