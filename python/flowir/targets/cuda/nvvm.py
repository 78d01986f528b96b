"""From `gpu.module`s to PTX, with upstream's passes and LLVM's back end. No toolkit is needed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from mlir import ir
from mlir.dialects import gpu, llvm

from flowir.ir import Pass, replace, run_pipeline, walk
from flowir.ir.functions import callee_name
from flowir.targets.cuda.host_calls import KERNELS
from flowir.targets.cuda.outline import MESSAGES
from flowir.targets.host.lowering import check_converted

_ARCH = "cuda.arch"
_SHARED = 3
_APPROXIMATE_ROOT = "__nv_sqrtf"  # LLVM's own is correctly rounded.
# The order matters: math goes to libdevice first, and only what that lacks to LLVM.
_TO_NVVM = (
    "cse",
    "convert-scf-to-cf",
    "convert-gpu-to-nvvm{use-bare-ptr-memref-call-conv}",
    "convert-vector-to-llvm",
    "convert-math-to-llvm",
    "convert-arith-to-llvm",
    "convert-ub-to-llvm",
    "reconcile-unrealized-casts",
    "canonicalize",
)


@dataclass(frozen=True)
class ConvertToNVVM(Pass, flag="cuda-convert-to-nvvm", needs="modules"):
    """Lower the kernels to the `llvm` and `nvvm` dialects, and refuse an op with no lowering."""

    def run(self, op: ir.Operation) -> None:
        run_pipeline(op, [f"gpu.module({','.join(_TO_NVVM)})"])
        for module in walk(op, "gpu.module"):
            for call in walk(module, "llvm.call"):
                if callee_name(call) == _APPROXIMATE_ROOT:
                    with ir.InsertionPoint(call), call.location:
                        replace(call, [llvm.intr_sqrt(call.operands[0])])
            check_converted(module, ("llvm.", "nvvm."), "a GPU kernel")
            for each in walk(module, "llvm.mlir.global"):
                # Otherwise LLVM makes one static byte of dynamic shared memory.
                if each.attributes["addr_space"].value == _SHARED:
                    each.attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<external>")


@dataclass(frozen=True)
class EmitPTX(Pass, flag="cuda-emit-ptx", needs="modules"):
    """Replace each `gpu.module` by a `gpu.binary` that holds its PTX."""

    arch: Literal["sm_80", "sm_90"] = field(default="sm_80", metadata={"help": "the GPU"})

    def run(self, op: ir.Operation) -> None:
        passes = [
            "gpu.module(convert-nvvm-to-llvm,reconcile-unrealized-casts)",
            f"nvvm-attach-target{{chip={self.arch} features=+ptx80 O=3}}",
            "gpu-module-to-binary{format=isa}",
        ]
        run_pipeline(op, passes)
        op.attributes[_ARCH] = ir.StringAttr.get(self.arch)


def take_device_code(module: ir.Operation) -> dict[str, Any]:
    """Remove the kernels from `module`, and give them as the JSON values of an artifact."""
    ptx = {}
    for binary in walk(module, "gpu.binary"):
        text = gpu.ObjectAttr(binary.attributes["objects"][0]).object
        ptx[binary.attributes["sym_name"].value] = bytes(text).rstrip(b"\0").decode()
        binary.erase()
    attributes = module.attributes
    device = {
        "ptx": ptx,
        "arch": attributes[_ARCH].value,
        "kernels": [[name.value, shared.value] for name, shared in attributes[KERNELS]],
        "messages": [message.value for message in attributes[MESSAGES]],
    }
    for name in (_ARCH, KERNELS, MESSAGES, "gpu.container_module"):
        del attributes[name]
    return device
