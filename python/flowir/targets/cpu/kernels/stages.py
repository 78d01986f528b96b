"""Choose a generator for each part of a lifted kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from flowir.kernel.analysis import Contraction, is_epilogue, stage_reads
from flowir.kernel.expr import Expr, Tensor
from flowir.kernel.pieces import pieces_of
from flowir.kernel.rows import RowPlan, plan_rows, stage_of
from flowir.kernel.tensors import Attention, Buffer, Reduction, Stage, WinogradTransform
from flowir.support.graphs import post_order
from flowir.targets.cpu.kernels.attention import AttentionKernel
from flowir.targets.cpu.kernels.contraction import Product
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue
from flowir.targets.cpu.kernels.extremes import Extremes
from flowir.targets.cpu.kernels.long_columns import ColumnFold
from flowir.targets.cpu.kernels.long_rows import SplitReduction
from flowir.targets.cpu.kernels.nests import Nest
from flowir.targets.cpu.kernels.reasons import chosen
from flowir.targets.cpu.kernels.streaming import StreamedReduction
from flowir.targets.cpu.kernels.winograd import WinogradKernel
from flowir.targets.cpu.kernels.winograd_blocks import WinogradBlocks


def store_values(e: CpuEmitter, values: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
    """Compute `values` into `buffers`. Stages that cannot be fused go through scratch first."""
    by_shape: dict[object, list[int]] = {}
    for number, value in enumerate(values):
        if pieces := pieces_of(value, buffers[number]) if len(values) == 1 else []:
            for piece, window in pieces:
                e.buffers[window] = e.buffers[window.whole]
                store_values(e, [piece], [window])
        elif value.size != 0:
            by_shape.setdefault(value.shape, []).append(number)
    for numbers in by_shape.values():
        _store_alike(e, [values[n] for n in numbers], [buffers[n] for n in numbers])


def store_before(
    e: CpuEmitter, values: Sequence[Tensor], buffers: Sequence[Tensor], later: Sequence[Stage]
) -> None:
    """`store_values`, which also finds the extremes of a buffer, if one of `later` wants them."""
    extremes = next(filter(None, (Extremes.match(e, stage, buffers) for stage in later)), None)
    if extremes is None:
        return store_values(e, values, buffers)
    with extremes.watching():
        store_values(e, values, buffers)
    _emit_to_scratch(e, extremes.stage, chosen(extremes).emit)


def _store_alike(e: CpuEmitter, values: Sequence[Tensor], buffers: Sequence[Tensor]) -> None:
    reads = _waiting(e, [value.at(value.probe()) for value in values])
    if len(values) == 1 and reads and len(reads[-1].results) == 1:
        (result,) = reads[-1].results
        if is_epilogue(values[0], result):
            epilogue = Epilogue(result, values[0], buffers[0])
            if blocks := WinogradBlocks.match(e, result.stage, epilogue):
                chosen(blocks).emit()
                return
            generator = _own_generator(e, result.stage, epilogue)
            if generator is not None:
                for stage in reads[:-1] + _waiting(e, result.stage.exprs()):
                    _store_stage(e, stage)
                chosen(generator).emit()
                return
    for stage in post_order(reads, lambda reader: _waiting(e, reader.exprs())):
        special = (
            StreamedReduction.match(e, stage)
            or (not _has_tiles(e, stage) and ColumnFold.match(e, stage))
            or SplitReduction.match(e, stage)
        )
        if special:
            _emit_to_scratch(e, stage, chosen(special).emit)
    for stage in _waiting(e, [value.at(value.probe()) for value in values]):
        if stage.results[0] not in values and _has_tiles(e, stage):
            _store_stage(e, stage)
    while not isinstance(plan := plan_rows(values, e.buffers), RowPlan):
        _store_stage(e, plan)
    chosen(Nest(e, values, buffers, plan)).emit()


def _waiting(e: CpuEmitter, exprs: Sequence[Expr]) -> list[Stage]:
    """The stages that `exprs` read and that are not in memory yet."""
    reads = [read for read in stage_reads(*exprs) if read.tensor not in e.buffers]
    return list(dict.fromkeys(map(stage_of, reads)))


def _own_generator(
    e: CpuEmitter, stage: Stage, epilogue: Epilogue
) -> Product | AttentionKernel | WinogradKernel | None:
    if isinstance(stage, Attention):
        return AttentionKernel(e, stage, epilogue)
    if isinstance(stage, WinogradTransform):
        return WinogradKernel(e, stage, epilogue)
    assert isinstance(stage, Reduction)
    contraction = Contraction.match(stage)
    return Product.choose(e, contraction, epilogue) if contraction else None


def _has_tiles(e: CpuEmitter, stage: Stage) -> bool:
    """Whether a stage is faster through scratch than a row at a time."""
    result = stage.results[0]
    epilogue = Epilogue(result, result, Buffer(result.shape, result.element))
    return isinstance(stage, Reduction) and _own_generator(e, stage, epilogue) is not None


def _store_stage(e: CpuEmitter, stage: Stage) -> None:
    if stage.results[0] not in e.buffers:
        _emit_to_scratch(e, stage, partial(store_values, e, stage.results))


def _emit_to_scratch(e: CpuEmitter, stage: Stage, emit: Callable[[Sequence[Tensor]], None]) -> None:
    scratch = [e.new_buffer(result.shape, result.element) for result in stage.results]
    emit(scratch)
    e.buffers.update((r, e.buffers[buffer]) for r, buffer in zip(stage.results, scratch))
