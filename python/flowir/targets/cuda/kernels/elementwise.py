"""Elementwise kernels and gathers: neighbouring threads store neighbouring 128-bit pieces."""

from __future__ import annotations

from collections.abc import Sequence

from flowir.kernel.index import Index, delinearize
from flowir.targets.cuda.kernels.access import (
    Output,
    Placed,
    destinations,
    store_outputs,
    vector_width,
)
from flowir.targets.cuda.kernels.emitter import DeviceEmitter
from flowir.targets.cuda.launches import block_size

_WIDEST = 16


def emit_elementwise(emitter: DeviceEmitter, outputs: Sequence[Output]) -> None:
    """One launch for the outputs of each size."""
    for size in dict.fromkeys(output.value.size for output in outputs):
        if size != 0:
            _emit_launch(emitter, [output for output in outputs if output.value.size == size], size)


def _emit_launch(e: DeviceEmitter, outputs: Sequence[Output], size: Index) -> None:
    def placed(position: Index) -> Placed:
        return [(output, delinearize(position, output.value.shape)) for output in outputs]

    # The width need not divide the size: what is left over goes to further threads, one each.
    width = vector_width(
        size.ceildiv(_WIDEST) * _WIDEST,
        lambda at: destinations(placed(at)),
        lambda at: [output.value.at(indices) for output, indices in placed(at)],
    )
    vectors, left_over = size // width, size % width
    threads = block_size((vectors + left_over).constant)
    with e.launch((vectors + left_over).ceildiv(threads), threads):
        number = e.block * threads + e.thread
        if vectors != 0:
            with e.where(e.below((number, vectors))), e.vectors(width) as lane:
                store_outputs(e, placed(e.named(number, vectors) * width + lane))
        if left_over != 0:
            position = number + vectors * (width - 1)
            with e.where(e.compare("sge", number, vectors)), e.where(e.below((position, size))):
                store_outputs(e, placed(e.named(position, size)))
