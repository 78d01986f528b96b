"""The `blas` back end: matrix products as calls into OpenBLAS."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from flowir.analysis.contractions import contraction_roles
from flowir.backends.backend import Backend, CompiledModule, Pattern
from flowir.backends.function import Constant, Function, Unsupported
from flowir.backends.products import Operand, Product, find_product
from flowir.backends.storage import Storage, needs_no_step, row_major_strides
from flowir.ir import NoMatch
from flowir.ir.generics import Generic, uniform_value
from flowir.support.extras import require
from flowir.symbolic.polynomial import Size, terms_of

_MOST_BATCH_LOOPS = 8  # MAX_BATCH_LOOPS in gemm.c


def _supported_product(op: ir.Operation) -> Product | NoMatch:
    product = find_product(op)
    if product is None:
        generic = Generic.of(op)
        is_close = generic is not None and contraction_roles(generic)
        return NoMatch("it is not a plain product of matrices" if is_close else "")
    if len(product.batch) > _MOST_BATCH_LOOPS:
        return NoMatch(f"it has more than {_MOST_BATCH_LOOPS} batch dimensions")
    if product.dtype not in ("float32", "float64"):
        return NoMatch(f"BLAS has no product of {product.dtype}")
    return product


def _match(op: ir.Operation) -> list[ir.Operation] | NoMatch:
    product = _supported_product(op)
    return product if isinstance(product, NoMatch) else product.ops


def _extent(product: Product, loop: int) -> tuple[ir.Value, int]:
    """A tensor and an axis whose size is the number of steps of a loop."""
    operands = (product.result, product.left, product.right)
    return next((each.tensor, each.loops.index(loop)) for each in operands if loop in each.loops)


@dataclass(frozen=True)
class Blas(Backend):
    """Products of f32 or f64 matrices: batched, transposed, and with a bias."""

    name = "blas"

    min_flops: int = 0
    """Static products with fewer operations than this stay with FlowIR."""

    @property
    def patterns(self) -> Sequence[Pattern]:  # type: ignore[override]
        return [Pattern("matmul", _match, self._is_large)]

    def _is_large(self, ops: Sequence[ir.Operation]) -> bool | NoMatch:
        contraction = Generic.of(ops[0])
        sizes = contraction.static_sizes() if contraction else None
        if sizes is None or (flops := 2 * math.prod(sizes)) >= self.min_flops:
            return True
        return NoMatch(f"its {flops} operations are fewer than min_flops")

    def compile(self, functions: Iterable[Function]) -> CompiledModule:
        require("blas", "the back end 'blas'", "scipy_openblas32")
        plans = {}
        for function in functions:
            with function.declining():
                plans[function.symbol] = _plan(function)
        return CompiledModule("flowir.runtime.blas:bind", {"plans": plans})


def _products(function: Function) -> list[Product]:
    products: list[Product] = []
    covered: set[ir.Operation] = set()
    for op in reversed(function.ops):
        if op in covered or needs_no_step(op):
            continue
        product = _supported_product(op)
        if isinstance(product, NoMatch):
            raise Unsupported(f"'{op.name}' is not a product of f32 or f64 matrices")
        products.insert(0, product)
        covered.update(product.ops)
    if not products:
        raise Unsupported("it has no product")
    return products


def _plan(function: Function) -> list[Any]:
    """The numbers that gemm.c reads. A constant or a fill stands for its address."""
    products = _products(function)
    steps = [
        ([part.tensor for part in (p.left, p.right, p.bias) if part], [p.result.tensor])
        for p in products
    ]
    storage = Storage(function, steps)
    if storage.copies:
        raise Unsupported("a result is not a product of its own")
    plan: list[Any] = [len(products)]
    for product in products:
        _Encoder(function, storage, plan).add_product(product)
    return plan


@dataclass
class _Encoder:
    function: Function
    storage: Storage
    plan: list[Any]

    def add_size(self, size: Size) -> None:
        terms = terms_of(size)
        self.plan.append(len(terms))
        for words, factor in terms:
            self.plan += [factor, len(words), *words]

    def add_product(self, product: Product) -> None:
        loops = [product.m, product.n, product.k, *product.batch]
        self.plan += [product.dtype.itemsize, len(loops)]
        for loop in loops:
            self.add_size(1 if loop is None else self.function.sizes.dim(*_extent(product, loop)))
        for operand in (product.left, product.right, product.result, product.bias):
            self.add_operand(operand, loops)

    def add_operand(self, operand: Operand | None, loops: list[int | None]) -> None:
        """Its address, which is 0 for no bias, and its stride along each loop."""
        strides: dict[int | None, Size] = {}
        if operand is None:
            self.add_size(0)
        elif (fill := uniform_value(operand.tensor)) is not None:
            self.plan += [1, {"fill": fill, "type": str(operand.tensor.type.element_type)}, 0]
        else:
            place = self.storage[operand.tensor]
            if isinstance(place, Constant):
                self.plan += [1, place.name, 0]
            else:
                self.add_size(place.address)
            shape = self.function.sizes.shape(operand.tensor)
            for loop, stride in zip(operand.loops, row_major_strides(shape), strict=True):
                if loop is not None:
                    strides[loop] = strides.get(loop, 0) + stride
        for loop in loops:
            self.add_size(strides.get(loop, 0))
