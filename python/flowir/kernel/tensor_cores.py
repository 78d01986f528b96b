"""The register tiles of NVIDIA's tensor cores. Apart, so that a CPU's compile loads no NVVM."""

from functools import partial

from mlir import ir
from mlir.dialects import llvm, nvvm

from flowir.kernel.arithmetic import Values
from flowir.kernel.register_tile import RegisterTile


def mma_tile(element: ir.Type) -> RegisterTile:
    """One warp's `mma.sync`: m16n8k16 for f16 and bf16, and m16n8k8 in TF32 for f32."""
    kind, depth = ("tf32", 8) if isinstance(element, ir.F32Type) else (str(element), 16)
    instruction = partial(_mma, nvvm.MMATypes[kind], depth)
    return RegisterTile(element, element, ir.F32Type.get(), 16, 8, depth, instruction, 4)


def _mma(kind: nvvm.MMATypes, depth: int, left: Values, right: Values, sums: Values) -> Values:
    result = nvvm.MmaOp(
        llvm.StructType.get_literal([value.type for value in sums]),
        ir.Attribute.parse(f"#nvvm.shape<m = 16, n = 8, k = {depth}>"),
        nvvm.MMALayout.row,
        nvvm.MMALayout.col,
        left,
        right,
        sums,
        multiplicandAPtxType=kind,
        multiplicandBPtxType=kind,
    ).result
    return [llvm.extractvalue(value.type, result, [at]) for at, value in enumerate(sums)]
