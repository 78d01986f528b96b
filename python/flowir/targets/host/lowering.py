"""From a host program on buffers to the LLVM dialect."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import vector

from flowir.ir import Pass, Pipeline, build, error_at, nested, replace, run_pipeline, walk
from flowir.passes.workspace.lowering import LowerWorkspace
from flowir.targets.host.arithmetic import LowerArithmetic
from flowir.targets.host.booleans import StoreBooleansAsBytes
from flowir.targets.host.calls import LowerKernelCalls
from flowir.targets.host.entry_points import AddEntryPoints
from flowir.targets.host.link_names import AssignLinkNames
from flowir.targets.host.parallel import OutlineParallelLoops
from flowir.targets.host.polling import PollInLoops
from flowir.targets.host.runtime_ops import LowerRuntimeOps
from flowir.targets.host.timed_loops import TimeLoops

_VIEWS = "subview collapse_shape expand_shape extract_strided_metadata"

# Each step, after the dialects or ops that call for it, and those that it may leave behind. Most of
# these passes would visit and fold every op, though few programs need them.
_EXPANSIONS: list[tuple[str, Pipeline, str]] = [
    ("linalg", ["convert-linalg-to-loops"], "affine memref.load"),
    ("complex", ["convert-complex-to-standard"], ""),
    ("memref.realloc", ["expand-realloc"], "memref.subview"),
    ("memref.reshape", ["memref-expand"], ""),
    ("vector.multi_reduction", [nested("func.func", ["lower-vector-multi-reduction"])], ""),
    ("vector.mask", [nested("func.func", ["lower-vector-mask"])], ""),
    (
        "vector.transfer_read vector.transfer_write",
        ["convert-vector-to-scf{full-unroll}"],
        "affine",
    ),
    (" ".join(f"memref.{name}" for name in _VIEWS.split()), ["expand-strided-metadata"], "affine"),
    ("affine.delinearize_index affine.linearize_index", ["affine-expand-index-ops"], ""),
    ("affine", ["lower-affine"], ""),
    ("math.clampf", ["math-expand-ops{ops=clampf}"], ""),
    ("math.ipowi math.fpowi", ["convert-math-to-funcs"], ""),
]


@dataclass(frozen=True)
class ExpandHostOps(Pass, flag="host-expand-ops", needs="kernels"):
    """Rewrite structured, affine and view ops as loops and arithmetic, with upstream's passes."""

    def run(self, op: ir.Operation) -> None:
        names = set()
        for inner in walk(op):
            name = inner.name
            names.add(_as_transfer(inner) if name in ("vector.load", "vector.store") else name)
        present = names | {name.partition(".")[0] for name in names}
        for triggers, passes, leaves in _EXPANSIONS:
            if present.intersection(triggers.split()):
                run_pipeline(op, passes)
                present.update(leaves.split())


def _as_transfer(access: ir.Operation) -> str:
    """Upstream unrolls only transfers of several dimensions, so make a load or a store one.

    Gives the name of the op that is there afterwards.
    """
    view, is_load = access.opview, access.name == "vector.load"
    type, buffer = (view.result if is_load else view.valueToStore).type, view.base
    if type.rank < 2 or isinstance(buffer.type.element_type, ir.VectorType):
        return access.name
    minor = ir.AffineMap.get_minor_identity(buffer.type.rank, type.rank)
    indices, inside = list(view.indices), [True] * type.rank
    with ir.InsertionPoint(access), access.location:
        if is_load:
            padding = build.constant(0, type.element_type)
            transfer = vector.TransferReadOp(type, buffer, indices, minor, padding, inside)
        else:
            transfer = vector.TransferWriteOp(
                None, view.valueToStore, buffer, indices, minor, inside
            )
    replace(access, list(transfer.results))
    return transfer.operation.name


@dataclass(frozen=True)
class ConvertToLLVM(Pass, flag="host-convert-to-llvm", needs="bytes"):
    """Convert what is left to the LLVM dialect, and refuse an op that has no lowering."""

    def run(self, op: ir.Operation) -> None:
        passes = (
            "convert-vector-to-llvm,convert-scf-to-cf,convert-to-llvm,reconcile-unrealized-casts"
        )
        run_pipeline(op, [passes])
        # A `gpu.binary` is finished device code, which goes into the artifact beside the host's.
        check_converted(op, ("llvm.", "gpu.binary"), "host code")


def check_converted(module: ir.Operation, allowed: tuple[str, ...], place: str) -> None:
    """Refuse the first op that conversion left behind. Translation would crash on it."""
    left = [op for op in walk(module) if not op.name.startswith(allowed)]
    # A cast is only left beside another op, which is the one to name.
    for op in sorted(left, key=lambda op: op.name == "builtin.unrealized_conversion_cast"):
        types = ", ".join(dict.fromkeys(str(v.type) for v in [*op.operands, *op.results]))
        raise error_at(op, f"'{op.name}' is not supported in {place}{types and ' on '}{types}")


def interface_passes() -> Pipeline:
    """The passes that need the whole program: they settle names and calling conventions."""
    return [LowerWorkspace(), AddEntryPoints(), AssignLinkNames(), LowerKernelCalls(), TimeLoops()]


def body_passes() -> Pipeline:
    """The passes that work on any part of a program, and leave the LLVM dialect."""
    return [
        ExpandHostOps(),
        PollInLoops(),
        OutlineParallelLoops(),
        StoreBooleansAsBytes(),
        LowerArithmetic(),
        LowerRuntimeOps(),
        ConvertToLLVM(),
    ]
