"""The `precision` option: choose the layers, narrow each weight once, and record what was done."""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
from mlir import ir
from mlir.dialects import arith

from flowir.ir import Pass, ancestors, erase_dead_ops
from flowir.ir.layers import layer_of
from flowir.ir.state import tied_results
from flowir.options import Precision
from flowir.passes.input.fold.constants import tensor_constant
from flowir.passes.input.precision.convolutions import Convolution, ThinConvolution
from flowir.passes.input.precision.layers import MANY_ROWS, Lookup, Product, find_layers
from flowir.passes.input.precision.report import Row, record_rows
from flowir.passes.input.precision.weights import GROUP, Narrowed, long_group, narrowed
from flowir.support.dtypes import numpy_dtype, type_name

Layer = Product | Lookup


@dataclass(frozen=True)
class LowerPrecision(Pass, flag="input-lower-precision", needs="generics"):
    """Let products work on narrower numbers, and list each layer in the module's `flowir.layers`.

    `bf16` rounds both factors and sums in f32. `int8` and `int4` store constant factors and
    embedding tables in groups of 32 with a scale each, and quantize the other factor to int8 in the
    same groups at run time. `int8` weights that meet many rows have groups of up to 512, which are
    faster, and a convolution has one scale for each filter and one for each image. With
    `small-pairs`, long groups get steps in which no two neighbours sum to more than 128.

    Layers with equal weights share them, and so share their precision. An embedding table
    that is also a product's factor is a language model's head, whose errors go straight to the
    logits: it gets `int8` in place of `int4`, unless it is over a third of all weights.
    """

    precision: Precision = field(default="f32", metadata={"help": "what products may use"})
    full_precision: tuple[str, ...] = field(
        default=(), metadata={"help": "glob patterns of the layers to leave alone"}
    )

    signed: bool = field(default=False, metadata={"help": "give images signed bytes"})
    small_pairs: bool = field(
        default=False, metadata={"help": "keep pairs of weights from saturating `vpmaddubsw`"}
    )

    def run(self, op: ir.Operation) -> None:
        if self.precision == "f32":
            return
        layers = find_layers(op)
        names = {layer.op: _name(layer) for layer in layers}
        for pattern in self.full_precision:
            if not any(_matches(name, pattern) for name in names.values()):
                warnings.warn(f"full_precision: no layer matches {pattern!r}", stacklevel=1)
        rows: list[Row] = []
        groups = _by_weights(layers)
        total = sum(tied[0].weights.size for tied in groups if tied[0].weights is not None)
        for tied in groups:
            is_spared = any(
                _matches(names[layer.op], pattern)
                for layer in tied
                for pattern in self.full_precision
            )
            rows += self._lower(tied, is_spared, total)
        erase_dead_ops(op)
        record_rows(op, rows)

    def _lower(self, tied: list[Layer], is_spared: bool, total: int) -> list[Row]:
        if self.precision == "int8" and len(tied) == 1 and isinstance(tied[0], Product):
            tied = [Convolution.of(tied[0], self.signed, self.small_pairs) or tied[0]]
        first, weights = tied[0], tied[0].weights
        element = first.op.operands[getattr(first, "side", 0)].type.element_type
        if self.precision == "bf16":
            applies = isinstance(element, ir.F32Type) and any(isinstance(x, Product) for x in tied)
        else:
            applies = all(layer.can_group for layer in tied)
        applies, stored, precision = applies and not is_spared, None, str(self.precision)
        if applies and weights is not None:
            is_head = len(set(map(_kind, tied))) > 1
            if precision == "int4" and is_head and 3 * weights.size <= total:
                precision = "int8"
            group = _int8_group(tied, weights.shape[-1]) if precision == "int8" else GROUP
            small_pairs = self.small_pairs and _meets_unsigned_groups(tied, group)
            stored = narrowed(weights, precision, group, small_pairs)
            stored = stored.as_signed() if stored and small_pairs else stored
            applies = stored is not None
        precision = precision if applies else type_name(numpy_dtype(element))
        bytes = stored.bytes if stored else 0 if weights is None else weights.nbytes
        error = stored.error if stored else 0.0
        rows = [
            Row(_name(layer), _kind(layer), precision, bytes * (layer is first), error)
            for layer in tied
        ]
        if applies:
            self._rewrite(tied, stored)
        return rows

    def _rewrite(self, tied: list[Layer], stored: Narrowed | None) -> None:
        attributes: list[ir.Attribute] = []
        for layer in tied:
            function = _function_of(layer)
            with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]), layer.op.location:
                constants = [arith.ConstantOp(a.type, a).result for a in attributes]
                if stored and not attributes:
                    constants = self._constants(stored)
                    attributes = [value.owner.attributes["value"] for value in constants]
            numbers, scales = [*constants, None, None][:2]
            with ir.InsertionPoint(layer.op), layer.op.location:
                layer.rewrite(numbers, scales, bool(stored and stored.is_signed))

    def _constants(self, stored: Narrowed) -> list[ir.Value]:
        half = ir.BF16Type.get()
        if stored.scales is None:
            return [tensor_constant(stored.numbers, half)]
        element = ir.IntegerType.get_signless(stored.bits)
        numbers = stored.numbers.view(numpy_dtype(element))
        return [tensor_constant(numbers, element), tensor_constant(stored.scales, half)]


def _int8_group(tied: list[Layer], length: int) -> int:
    if isinstance(tied[0], Convolution | ThinConvolution):
        return length
    return long_group(length) if _is_bound_by_arithmetic(tied) else GROUP


def _meets_unsigned_groups(tied: list[Layer], group: int) -> bool:
    """Only then are small pairs needed. Most of an image is small beside its one scale."""
    products = [layer for layer in tied if type(layer) is Product]
    return bool(products) and all(product.can_centre(group) for product in products)


def _is_bound_by_arithmetic(tied: list[Layer]) -> bool:
    """Otherwise the weights' bytes set the time, and short groups cost nothing."""

    def has_many_rows(product: Product) -> bool:
        if product.rows is None:  # A function with state is called for one token at a time.
            return not tied_results(_function_of(product))
        return product.rows >= MANY_ROWS

    products = [layer for layer in tied if isinstance(layer, Product)]
    return bool(products) and all(map(has_many_rows, products))


def _function_of(layer: Layer) -> ir.Operation:
    return next(op for op in ancestors(layer.op) if op.name == "func.func")


def _name(layer: Layer) -> str | None:
    return layer_of(layer.op) or layer_of(
        layer.op.parent if isinstance(layer, Lookup) else layer.op
    )


def _kind(layer: Layer) -> str:
    return "embedding" if isinstance(layer, Lookup) else "product"


def _matches(name: str | None, pattern: str) -> bool:
    """A pattern that names a module takes the layers inside it too."""
    return any(fnmatchcase(name or "", pattern + inside) for inside in ("", "[./]*"))


def _by_weights(layers: list[Layer]) -> list[list[Layer]]:
    """Tied weights may be separate constants by now, since a small transpose is folded."""
    groups: list[list[Layer]] = []
    alike: dict[object, list[list[Layer]]] = defaultdict(list)
    for layer in layers:
        if (weights := layer.weights) is None:
            groups.append([layer])
            continue
        candidates = alike[weights.shape, weights.dtype, weights.flat[:64].tobytes()]
        equal = (each for each in candidates if np.all(each[0].weights == weights))
        tied = next(equal, None)
        if tied is None:
            groups.append(tied := [])
            candidates.append(tied)
        tied.append(layer)
    return groups
