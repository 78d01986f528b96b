"""Run a quantized model on its integers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field

from mlir import ir

from flowir.analysis.contractions import MAY_QUANTIZE, contraction_roles, is_sum_of_products
from flowir.ir import Pass, erase_dead_ops, run_pipeline, walk
from flowir.ir.generics import Generic
from flowir.passes.input.fold.constants import FoldConstants
from flowir.passes.input.fold.evaluate import NotConstant
from flowir.passes.input.fold.inline_inputs import InlineInputs
from flowir.passes.input.idioms.matching import is_pointwise
from flowir.passes.input.normalize.simplify import Simplify
from flowir.passes.input.precision.codes import Decoder, is_byte
from flowir.passes.input.precision.integer_products import IntegerProduct
from flowir.passes.input.precision.layers import float_product
from flowir.passes.input.precision.requantizing import merge_before_rounding
from flowir.passes.input.precision.round_trips import skip_round_trip
from flowir.passes.input.precision.stored import Stored

_INEXACT = "flowir.inexact"


@dataclass(frozen=True)
class KeepQuantized(Pass, flag="input-keep-quantized"):
    """Make products of dequantized bytes multiply the bytes, and scale their sums afterwards.

    Zero points become corrections of the sums, which are constants where the weights are. Pads,
    reshapes and max pools between equal quantizations work on bytes. After a product that was in
    floats, the scales, biases and clamps before each quantization merge into multiply-adds.

    With `centre`, activations whose zero point may be far from their lowest byte become shorts
    without one, and their weights unsigned. A CPU without VNNI is faster with small numbers.

    If only the weights are quantized, they get the narrowest type that holds them, and the kernel
    dequantizes them. The other factor stays as it is, unless the product has the unit attribute
    `flowir.may_quantize`.
    """

    signed: bool = field(default=False, metadata={"help": "give activations signed bytes"})
    may_quantize: bool = field(
        default=False, metadata={"help": "as if every product had `flowir.may_quantize`"}
    )
    centre: bool = field(
        default=False, metadata={"help": "subtract activations' zero points before multiplying"}
    )

    def run(self, op: ir.Operation) -> None:
        generics = walk(op, "linalg.generic")
        if not any(map(_has_bytes, generics)):
            return
        for encoder in filter(_makes_bytes, generics):
            with ir.InsertionPoint(encoder), encoder.location:
                skip_round_trip(Generic(encoder))
        erase_dead_ops(op)
        decoder = Decoder()
        for candidate in walk(op, "linalg.generic"):
            if len(candidate.results) and is_sum_of_products(view := Generic(candidate)):
                with ir.InsertionPoint(candidate), candidate.location:
                    self._rewrite(view, decoder)
        erase_dead_ops(op)
        decoder.store_once()
        run_pipeline(op, [FoldConstants(), InlineInputs(), Simplify()])
        _merge_roundings(op)
        erase_dead_ops(op)

    def _rewrite(self, view: Generic, decoder: Decoder) -> None:
        if not contraction_roles(view) or "arith.truncf" in view.names:
            return
        is_float = isinstance(view.op.result.type.element_type, ir.FloatType)
        if sums := IntegerProduct(view, decoder, self.signed, self.centre).rewrite():
            if is_float:
                sums.attributes[_INEXACT] = ir.UnitAttr.get()
            return
        for side in (1, 0) if is_float else ():
            with suppress(NotConstant):
                stored, product = Stored.decoded(view.inputs[side]), float_product(view, side)
                if product and product.loop is not None and view.spanned(side) is not None:
                    if groups := stored.in_groups(view.loops[side].index(product.loop)):
                        quantizes = self.may_quantize or MAY_QUANTIZE in view.op.attributes
                        return product.multiply_groups(groups.dequantized(), quantizes)


def _has_bytes(op: ir.Operation) -> bool:
    return any(is_byte(argument.type) for argument in op.regions[0].blocks[0].arguments)


def _makes_bytes(op: ir.Operation) -> bool:
    is_one = len(op.results) == 1 and is_byte(op.result.type.element_type)
    return is_one and is_pointwise(Generic(op))


def _merge_roundings(root: ir.Operation) -> None:
    """What follows from exact integers alone is left exact."""
    inexact: set[ir.Value] = set()
    for op in [op for op in walk(root) if op.name.startswith(("linalg.generic", "tensor."))]:
        if _INEXACT in op.attributes:
            del op.attributes[_INEXACT]
        elif inexact.isdisjoint(op.operands):
            continue
        results = list(op.results)
        if op.name == "linalg.generic" and _makes_bytes(op):
            with ir.InsertionPoint(op), op.location:
                results = [merge_before_rounding(Generic(op)) or op.result]
        inexact.update(results)
