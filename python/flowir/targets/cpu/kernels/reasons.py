"""What `--explain` says of the CPU's choice of a generator."""

from __future__ import annotations

from typing import TypeVar

from mlir import ir

from flowir.ir.remarks import is_explaining
from flowir.kernel.analysis import summed_factors
from flowir.kernel.reasons import explain_kernel, why_no_product
from flowir.kernel.tensors import Reduction
from flowir.targets.cpu.kernels.contraction import Product
from flowir.targets.cpu.kernels.dot_products import ShortTile
from flowir.targets.cpu.kernels.nests import Nest
from flowir.targets.cpu.kernels.operands import parts

Generator = TypeVar("Generator")

_WORDS = {
    "AttentionKernel": "fused attention, which never stores its scores",
    "ColumnFold": "a fold down long columns, shared among threads",
    "Extremes": "the extremes of a tensor, found while it is stored",
    "SplitReduction": "a reduction of long rows, split into segments",
    "StreamedReduction": "a product that is reduced a strip at a time, and never stored",
    "WinogradBlocks": "a whole Winograd convolution, in blocks that stay in cache",
    "WinogradKernel": "a Winograd transform",
}


def chosen(generator: Generator) -> Generator:
    """Say that `generator` is used."""
    if is_explaining("kernels"):
        name = type(generator).__name__
        if isinstance(generator, Product):
            explain_kernel(_product(generator))
        elif isinstance(generator, Nest):
            explain_kernel(_nest(generator))
        else:
            explain_kernel(_WORDS.get(name, name))
    return generator


def _product(product: Product) -> str:
    way, tile = product.way, product.way.tile
    step = f"dot products of {tile.depth}" if tile.depth > 1 else "multiply-adds"
    numbers = "i8, summed in i16 where that is safe" if isinstance(tile, ShortTile) else tile.left
    words = f"register tiles of {tile.rows}x{tile.columns}, by {step} in {numbers}"
    if tile.depth == 1 and _has_narrow_factors(product):
        words += " (no dot product of this CPU is exact for the factors, which are widened)"
    if way.is_in_place:
        return (
            f"{words}; the right factor is {'packed already' if way.is_packed else 'read in place'}"
        )
    cause = "is converted once for many tiles" if way.is_stored else "is no packed constant"
    return f"{words}; the right factor {cause}, so each call packs it into scratch"


def _has_narrow_factors(product: Product) -> bool:
    stage = product.way.stage
    numbers = [parts(factor).number for factor in summed_factors(stage, *stage.probe())]
    return all(getattr(number.type, "width", 64) <= 16 for number in numbers)


def _nest(nest: Nest) -> str:
    stages = [stage for stage, _ in nest.plan.rows if isinstance(stage, Reduction)]
    if not stages:
        return "elementwise vector loops"
    causes = dict.fromkeys(why_no_product(stage) or _why_no_tiles(stage) for stage in stages)
    return f"vector loops that reduce rows; register tiles declined: {'; '.join(causes)}"


def _why_no_tiles(stage: Reduction) -> str:
    if stage.results[0].element == ir.IntegerType.get_signless(1):
        return "its sums are booleans"
    return "it multiplies one vector, and the matrix would have to be packed for that one use"
