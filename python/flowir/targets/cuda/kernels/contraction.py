"""Matrix products with their epilogues. A convolution is one whose tiles are gathered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from mlir import ir
from mlir.dialects import arith

from flowir.kernel.analysis import Contraction, placed_in
from flowir.kernel.arithmetic import converted
from flowir.kernel.expr import Apply, Expr
from flowir.kernel.index import Index, Indices, delinearize, loop_index, product
from flowir.kernel.tensors import Reduction, Stage, StageResult
from flowir.support.dtypes import byte_size
from flowir.targets.cuda.kernels.access import Output, Placed, destinations, distance, estimate
from flowir.targets.cuda.kernels.cores import choose_core, tile_size
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.kernels.tiles import Factor

_NARROWEST = 4
"""A product with fewer rows or columns reuses too little for tiles: it is a row kernel."""
_ENOUGH_BLOCKS = 96
"""Large tiles are used only if there are about enough of them to fill a GPU."""


def place_epilogue(outputs: Sequence[Output], result: StageResult, indices: Indices) -> Placed:
    """Where one element of `result` goes in each output."""
    return [(output, placed_in(output.value, result, indices)) for output in outputs]


def as_product(stage: Stage) -> Contraction | None:
    """The stage as a contraction, if it is worth tiling."""
    found = Contraction.match(stage) if isinstance(stage, Reduction) else None
    if found and min(estimate(found.extent(loops)) for loops in (found.m, found.n)) >= _NARROWEST:
        return found
    return None


def _placed(p: Contraction, outputs: Sequence[Output], b: Index, m: Index, n: Index) -> Placed:
    return place_epilogue(outputs, p.stage.results[0], p.stage.indices(0, p.row(b, m, n)))


def oriented(p: Contraction, outputs: Sequence[Output]) -> Contraction:
    """The way round in which the stores run along `n`."""
    b, m, n = (loop_index(p.extent(loops)) for loops in (p.batch, p.m, p.n))
    stores = destinations(_placed(p, outputs, b, m, n))
    return p.transposed() if distance(stores, m) < distance(stores, n) else p


def unextended(factor: Expr) -> Expr:
    is_extension = isinstance(factor, Apply) and factor.name == "arith.extf"
    return factor.operands[0] if is_extension else factor


@dataclass(frozen=True)
class ProductKernel:
    product: Contraction
    outputs: Sequence[Output]
    tf32: bool

    def is_narrow(self, e: DeviceEmitter) -> ir.Value | None:
        """Whether the sizes of this call are too few for tiles. None if they are static."""
        sides = (self.product.extent(loops) for loops in (self.product.m, self.product.n))
        tests = [e.compare("slt", side, _NARROWEST) for side in sides if side.constant is None]
        return reduce(arith.ori, tests) if tests else None

    def _factors(self, b: Index) -> tuple[Factor, Factor]:
        p, depth = self.product, self.product.stage.depth
        return (
            Factor(
                lambda m, k: unextended(p.left(b, m, delinearize(k, depth))),
                (p.extent(p.m), product(depth)),
            ),
            Factor(
                lambda n, k: unextended(p.right(b, delinearize(k, depth), n)),
                (p.extent(p.n), product(depth)),
            ),
        )

    def emit(self, e: DeviceEmitter) -> None:
        p, (result,) = self.product, self.product.stage.results
        batch, rows, columns = (p.extent(loops) for loops in (p.batch, p.m, p.n))
        if batch == 0:
            return
        left, right = (
            f.at(*map(loop_index, f.extents)).type for f in self._factors(loop_index(batch))
        )
        kind, unit = choose_core(left, right, result.element, self.tf32)
        is_large = estimate(batch * rows * columns) >= _ENOUGH_BLOCKS * 128 * 128
        largest = 128 if is_large and byte_size(unit.left) <= 4 else 64
        shape = tile_size(estimate(rows), largest), tile_size(estimate(columns), largest)
        grid = batch, rows.ceildiv(shape[0]), columns.ceildiv(shape[1])

        with e.launch(product(grid), kind.threads):
            b, down, across = map(e.named, delinearize(e.block, grid), grid)
            corner = down * shape[0], across * shape[1]
            sums = kind(e, unit, shape).multiply(*self._factors(b), corner)

            def finish(m: Index, n: Index, total: ir.Value) -> ir.Value:
                (start,) = p.stage.starts(p.row(b, m, n))
                operands = [converted(e.value(start), sums.element), total]
                add = "arith.addf" if isinstance(sums.element, ir.FloatType) else "arith.addi"
                return converted(e.apply(add, sums.element, operands), result.element)

            placed = partial(_placed, p, self.outputs, b)
            sums.write_out(corner, (rows, columns), result, placed, finish)
