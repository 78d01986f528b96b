"""Choose the kernels of each executable."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial

from mlir import ir

from flowir.ir import Pass
from flowir.ir.remarks import is_explaining
from flowir.ir.state import state_globals
from flowir.kernel.analysis import is_epilogue, stage_reads
from flowir.kernel.ext_loops import emit_loops
from flowir.kernel.functions import replace_executables
from flowir.kernel.index import Index, product
from flowir.kernel.loops import branch
from flowir.kernel.reasons import explain_kernel, why_no_product
from flowir.kernel.regions import Region
from flowir.kernel.splitting import LongRows, Segments, with_wide_sums
from flowir.kernel.tensors import Attention, Kernel, Reduction, Stage
from flowir.targets.cuda.kernels.access import Output
from flowir.targets.cuda.kernels.attention import AttentionKernel
from flowir.targets.cuda.kernels.contraction import ProductKernel, as_product, oriented
from flowir.targets.cuda.kernels.elementwise import emit_elementwise
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.kernels.rows import RowKernel
from flowir.targets.cuda.kernels.scan import emit_scan
from flowir.targets.cuda.kernels.scatter import emit_scatter
from flowir.targets.cuda.kernels.transpose import TransposeKernel

_SEGMENT = 8192
_LONG = LongRows(most_rows=64, shortest=8 * _SEGMENT, most_dynamic_rows=1)
_EXT_KERNELS = {"linalg_ext.scan": emit_scan, "linalg_ext.scatter": emit_scatter}
_Generator = AttentionKernel | ProductKernel | RowKernel


@dataclass(frozen=True)
class GenerateCudaKernels(Pass, flag="cuda-generate-kernels", needs="buffers"):
    """Turn executables into functions that hold `gpu.launch` ops, and their launches into calls.

    A dispatch is one launch wherever its reductions can be fused with its outputs. A stage that
    cannot be is computed first, into scratch. What cannot be lifted at all becomes loops, which
    `--cuda-offload-loops` makes kernels of.
    """

    tf32: bool = field(default=False, metadata={"help": "let f32 products use tensor cores"})

    def run(self, op: ir.Operation) -> None:
        emit = partial(self._emit, has_state=bool(state_globals(op)))
        replace_executables(op, DeviceEmitter, emit, ext=_emit_ext)

    def _emit(self, e: DeviceEmitter, kernel: Kernel, has_state: bool) -> None:
        outputs = list(map(Output, kernel.outputs, kernel.values))
        stages = list(kernel.stages)

        def compute_into_scratch(stage: Stage) -> None:
            for result in stage.results:
                e.allocate(result)
            alone = self._fuse([stage], [Output(result, result) for result in stage.results])
            assert alone is not None
            _chosen(alone, stage).emit(e)

        for stage in filter(None, map(_split, stages)):
            compute_into_scratch(stage)
        while stages and not (fused := self._fuse(stages, outputs)):
            compute_into_scratch(stages.pop(0))
        if stages and fused:
            emit = partial(_chosen(fused, stages[0]).emit, e)
            # Programs with state mostly take one step at a time. Others are spared a second kernel.
            is_narrow = has_state and isinstance(fused, ProductKernel) and fused.is_narrow(e)
            if is_narrow and (by_rows := RowKernel.match(stages, outputs)):
                branch(e, is_narrow, partial(_chosen(by_rows, stages[0]).emit, e), emit)
            else:
                emit()
        elif transpose := TransposeKernel.match(outputs):
            explain_kernel("a transpose through shared memory")
            transpose.emit(e)
        else:
            explain_kernel("an elementwise launch")
            emit_elementwise(e, outputs)

    def _fuse(self, stages: Sequence[Stage], outputs: Sequence[Output]) -> _Generator | None:
        """One launch for these stages and the outputs, if there is one."""
        stage, *others = stages
        products = list(filter(None, map(as_product, stages)))
        if not products and not isinstance(stage, Attention):
            return RowKernel.match(stages, outputs)
        if others or not all(is_epilogue(output.value, stage.results[0]) for output in outputs):
            return None
        if isinstance(stage, Attention):
            return AttentionKernel(stage, outputs, self.tf32)
        return ProductKernel(oriented(products[0], outputs), outputs, self.tf32)


def _chosen(generator: _Generator, stage: Stage) -> _Generator:
    if isinstance(generator, AttentionKernel):
        explain_kernel("fused attention, which never stores its scores")
    elif isinstance(generator, ProductKernel):
        explain_kernel("a product, in tiles through shared memory")
    elif is_explaining("kernels") and isinstance(stage, Reduction):
        cause = why_no_product(stage) or "it has too few rows or columns"
        explain_kernel(f"a launch that reduces rows; tiles declined: {cause}")
    return generator


def _emit_ext(op: ir.Operation, inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]) -> None:
    e, emit = DeviceEmitter(ir.InsertionPoint.current.block), _EXT_KERNELS.get(op.name)
    region = Region.of(e, op)
    if emit is None or region is None or any(0 in x.type.shape for x in (*inputs, *outputs)):
        emit_loops(op, inputs, outputs)
    else:
        emit(e, op.opview, region, *inputs, *outputs)
        e.free_scratch()


def _split(stage: Stage) -> Reduction | None:
    """For long rows, a stage with work for many blocks. `stage` then merges its results."""
    if not isinstance(stage, Reduction) or not _LONG.has_fold(stage):
        return None
    if with_wide_sums(stage) is not stage:  # `stage` could only merge parts that were rounded.
        return None
    whole = copy(stage)
    segments = Segments(whole, product(whole.depth).ceildiv(_SEGMENT), Index.of(_SEGMENT))
    parts = segments.fold()
    if stage_reads(*parts.exprs()):  # It runs before all other stages.
        return None
    stage.depth, stage.body = (segments.count,), segments.merge_folds(parts.results)
    return parts
