"""Transposes: a tile is read along one axis and written along another, both coalesced."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mlir.dialects import gpu, nvvm

from flowir.kernel.arithmetic import storage_type
from flowir.kernel.index import Index, Indices, delinearize, product
from flowir.kernel.tensors import Stage
from flowir.targets.cuda.kernels.access import Output, distance, estimate
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.kernels.tiles import Factor, Tile

_SIDE = 32
_THREADS = 128
_SHORTEST = 16


@dataclass(frozen=True)
class TransposeKernel:
    """An elementwise output whose largest operand is contiguous along `axis`, not the last one."""

    output: Output
    axis: int

    @staticmethod
    def match(outputs: Sequence[Output]) -> TransposeKernel | None:
        value = outputs[0].value
        if len(outputs) > 1 or len(value.shape) < 2 or storage_type(value.element) != value.element:
            return None
        *leading, last = probe = value.probe()
        element = [value.at(probe)]
        is_long = [estimate(extent) >= _SHORTEST for extent in value.shape]
        if not is_long[-1] or distance(element, last, unread=0) < _SHORTEST:
            return None
        axes = [
            n for n, index in enumerate(leading) if is_long[n] and distance(element, index) == 1
        ]
        return TransposeKernel(outputs[0], axes[0]) if axes else None

    def emit(self, e: DeviceEmitter) -> None:
        value, axis = self.output.value, self.axis
        extents = value.shape[axis], value.shape[-1]
        others = value.shape[:axis] + value.shape[axis + 1 : -1]
        grid = product(others), *(extent.ceildiv(_SIDE) for extent in extents)
        if grid[0] == 0:
            return
        with e.launch(product(grid), _THREADS):
            outer, down, across = map(e.named, delinearize(e.block, grid), grid)
            fixed, corner = delinearize(outer, others), (down * _SIDE, across * _SIDE)

            def indices(row: Index, column: Index) -> Indices:
                return (*fixed[:axis], row, *fixed[axis:], column)

            tile = Tile(e, (_SIDE, _SIDE), value.element, k_major=False)
            tile.fill(Factor(lambda row, column: value.at(indices(row, column)), extents), corner)
            nvvm.cp_async_commit_group()
            nvvm.cp_async_wait_group(0)
            gpu.barrier()
            (held,) = Stage([value]).results
            output = Output(self.output.buffer, held)
            tile.write_out(
                corner, extents, held, lambda m, n: [(output, indices(m, n))], lambda m, n, x: x
            )
