"""A product whose rows are only reduced, such as logits before an argmax, a strip at a time.

Each strip of columns is multiplied into scratch and folded into the reduction, in order. So the
whole product is never in memory, and the reduction keeps its exact meaning.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flowir.kernel.analysis import Contraction, stage_reads
from flowir.kernel.expr import Expr, Tensor
from flowir.kernel.index import ZERO, Index, Indices, loop_index
from flowir.kernel.loops import loop
from flowir.kernel.rows import stage_of
from flowir.kernel.tensors import Buffer, Computed, Reduction, Stage
from flowir.targets.cpu.kernels.contraction import Product
from flowir.targets.cpu.kernels.emitter import CpuEmitter
from flowir.targets.cpu.kernels.epilogue import Epilogue
from flowir.targets.cpu.kernels.nests import store_rows

_STRIP = 1024


def _shifted(indices: Indices, first: Index) -> Indices:
    return (*indices[:-1], indices[-1] + first)


@dataclass
class StreamedReduction:
    e: CpuEmitter
    reduction: Reduction
    product: Reduction

    @staticmethod
    def match(e: CpuEmitter, stage: Stage) -> StreamedReduction | None:
        if not isinstance(stage, Reduction) or len(stage.depth) != 1:
            return None
        row, at = tuple(map(loop_index, stage.rows)), loop_index(stage.depth[0])
        reads = stage_reads(*stage.step(row, (at,)))
        if len(reads) != 1 or stage_reads(*stage.starts(row)) or reads[0].tensor in e.buffers:
            return None
        product, (*others, column) = stage_of(reads[0]), reads[0].indices or (ZERO,)
        if (
            not isinstance(product, Reduction)
            or column != at
            or any(at.variable in index.variables for index in others)
            or (stage.depth[0].constant or 0) < 2 * _STRIP
            or product.rows[-1:] != stage.depth
            or product.placements[0][-1] != len(product.rows) - 1
            or stage_reads(*product.exprs())
            or len(set(stage.placements)) != 1
        ):
            return None
        streamed = StreamedReduction(e, stage, product)
        rest = stage.depth[0] % _STRIP
        strips = [(ZERO, Index.of(_STRIP))] + [(stage.depth[0] - rest, rest)] * (rest != 0)
        return streamed if all(streamed._strip_product(*s, None) for s in strips) else None

    def _strip_product(self, first: Index, width: Index, strip: Buffer | None) -> Product | None:
        """The generator for `width` columns from `first` on, if it needs no scratch of its own."""
        whole, (init, *_) = self.product, self.product.inits
        shape = (*init.shape[:-1], width)
        part = Reduction(
            [Computed(shape, init.element, lambda at: init.at(_shifted(at, first)))],
            (*whole.rows[:-1], width),
            whole.depth,
            whole.placements,
            lambda row, at, held: whole.body(_shifted(row, first), at, held),
            whole.packed,
        )
        contraction = Contraction.match(part) if len(whole.results) == 1 else None
        epilogue = Epilogue(part.results[0], part.results[0], strip or Buffer(shape, init.element))
        product = contraction and Product.choose(self.e, contraction, epilogue)
        return (
            replace(product, takes_scratch=False) if product and not product.needs_scratch else None
        )

    def emit(self, buffers: Sequence[Tensor]) -> None:
        """Leave the reduction's results in `buffers`."""
        e, columns, (result,) = self.e, self.reduction.depth[0], self.product.results
        strip = e.new_buffer([*result.shape[:-1], _STRIP], result.element)
        for init, buffer in zip(self.reduction.inits, buffers):
            store_rows(e, [init], [buffer])
        with loop(e, columns // _STRIP) as number:
            self._fold_strip(number * _STRIP, Index.of(_STRIP), strip, buffers)
        if columns % _STRIP != 0:
            self._fold_strip(columns - columns % _STRIP, columns % _STRIP, strip, buffers)
        result.stand_in = None

    def _fold_strip(
        self, first: Index, width: Index, strip: Buffer, buffers: Sequence[Tensor]
    ) -> None:
        e, whole, (result,) = self.e, self.reduction, self.product.results
        product = self._strip_product(first, width, strip)
        assert product is not None
        product.emit()
        result.stand_in = lambda at: strip.at(_shifted(at, first * -1))

        def step(row: Indices, at: Indices, held: Sequence[Expr]) -> Sequence[Expr]:
            return whole.body(row, _shifted(at, first), held)

        part = Reduction(buffers, whole.rows, (width,), whole.placements, step)
        store_rows(e, part.results, buffers)
