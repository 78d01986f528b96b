"""Join dispatches whose launches or reads would cost much beside their work."""

from __future__ import annotations

import math
from dataclasses import dataclass

from mlir import ir

from flowir.analysis.contractions import contraction_roles
from flowir.analysis.control import dependents_until, in_block_order, operations
from flowir.dialects import flow
from flowir.ir import Pass, defining_op, erase, is_pure, symbols, terminator, users, walk
from flowir.ir.generics import Generic
from flowir.ir.state import tied_results
from flowir.kernel.analysis import INTEGER_EXTREMES
from flowir.kernel.lift import STEP, can_lift
from flowir.targets.host.machine import Machine

_REGION = flow.DispatchRegionOp.OPERATION_NAME
# What more dispatches read is a table that all layers share. It would make one layer's kernel
# differ from the others'.
_MOST_READERS = 2
# Multiply-adds. Each product that is joined is code of its own, which takes time to compile.
_SHORT_PER_THREAD, _MOST_JOINED = 1 << 24, 4


@dataclass(frozen=True)
class JoinSteps(Pass, flag="cpu-join-steps", needs="regions"):
    """In functions that change state, make one dispatch of a product and the small ones around it.

    Products with a common factor share one launch of the threads. What computes that factor, such
    as a norm or a quantization, goes before them, and what only prepares their results for the
    state, such as a rotation, goes after. Each former dispatch still stores its results: its last
    op has the number of its step in `flow.step`, and equal numbers may run at once.

    Other functions join products with a common factor, if they are so short that a launch matters.
    They also join a dispatch and the search for its result's integer extremes, which quantizing at
    run time needs, so that the kernel finds them as it stores. With a memory limit all stay apart.
    """

    def run(self, op: ir.Operation) -> None:
        for function in symbols(op).values():
            if function.name == "func.func" and tied_results(function):
                _Joiner(function).join_all()
            elif function.name == "func.func" and "flowir.memory_limit" not in op.attributes:
                _join_short_products(function, _SHORT_PER_THREAD * Machine.of(op).threads)
                _join_extremes(function)


def _join_extremes(function: ir.Operation) -> None:
    for region in walk(function, _REGION):
        source = defining_op(region.operands[0]) if len(region.operands) == 1 else None
        if source is None or source.name != _REGION or source.block != region.block:
            continue
        if len(source.results) == 1 and _finds_extremes(region):
            if _can_join(source) and _can_join(region) and _clear_way(source, region):
                _joined(source, region, at_once=False)


def _finds_extremes(region: ir.Operation) -> bool:
    """Whether its one reduction takes integer minima or maxima of all that it reads."""
    generics = map(Generic, walk(region, "linalg.generic"))
    folds = [generic for generic in generics if generic.reduced]
    if len(folds) != 1 or any(set(result.type.shape) - {1} for result in region.results):
        return False
    ends = map(defining_op, terminator(folds[0].block).operands)
    return all(end and end.name in INTEGER_EXTREMES for end in ends)


def _join_short_products(function: ir.Operation, most_work: int) -> None:
    readers: dict[ir.Value, list[ir.Operation]] = {}
    for region in walk(function, _REGION):
        if (factor := _factor_of_short_product(region, most_work)) is not None:
            readers.setdefault(factor, []).append(region)
    groups = [group for group in readers.values() if 1 < len(group) <= _MOST_JOINED]
    if groups:
        joiner = _Joiner(function)
        for group in groups:
            joiner.join_at_once(group)


def _factor_of_short_product(region: ir.Operation, most_work: int) -> ir.Value | None:
    """What the left factor of a region's product is a view of, if it has one short product."""
    products = [op for op in operations(_body(region)) if _is_product(op)]
    sizes = Generic(products[0]).static_sizes() if len(products) == 1 else None
    if sizes is None or math.prod(sizes) > most_work:
        return None
    factor = products[0].operands[0]
    while (view := defining_op(factor)) is not None and len(view.operands):
        factor = view.operands[0]
    outer = dict(zip(_body(region).arguments, region.operands))
    return outer.get(factor)


def _body(region: ir.Operation) -> ir.Block:
    return region.regions[0].blocks[0]


def _is_product(op: ir.Operation) -> bool:
    if op.name != "linalg.generic":
        return False
    generic = Generic(op)
    return bool(generic.reduced and contraction_roles(generic))


def _can_join(region: ir.Operation) -> bool:
    is_tied = any(tie != flow.UNTIED for tie in region.opview.tied_operands)
    is_plain = all(map(can_lift, operations(_body(region))[:-1]))
    return is_plain and not is_tied and not walk(region, ("tensor.extract", "cf.assert"))


class _Joiner:
    def __init__(self, function: ir.Operation) -> None:
        self._products: set[ir.Operation] = set()
        self._light: list[ir.Operation] = []
        for region in walk(function, _REGION):
            if not _can_join(region):
                continue
            ops = operations(_body(region))[:-1]
            if any(map(_is_product, ops)):
                self._products.add(region)
            elif not any(op.name.startswith("linalg_ext.") for op in ops):
                self._light.append(region)

    def join_all(self) -> None:
        for region in self._light:
            self._join_readers(region)
        left = [region for region in reversed(self._light) if not self._join_first_reader(region)]
        for region in reversed(left):
            self._join_producer(region)

    def _readers(self, region: ir.Operation) -> list[ir.Operation]:
        return list(dict.fromkeys(user for result in region.results for user in users(result)))

    def _products_reading(self, region: ir.Operation) -> list[ir.Operation]:
        readers = [r for r in self._readers(region) if r in self._products]
        return in_block_order(r for r in readers if r.block == region.block)

    def _join_readers(self, region: ir.Operation) -> None:
        self.join_at_once(self._products_reading(region))

    def join_at_once(self, regions: list[ir.Operation]) -> None:
        readers = [r for r in regions if r in self._products and r.block == regions[0].block]
        if not readers:
            return
        joined, *others = readers
        for other in others:
            is_apart = other not in self._readers(joined)
            joined = (is_apart and self._join(joined, other, at_once=True)) or other

    def _join_first_reader(self, region: ir.Operation) -> bool:
        readers = self._products_reading(region)
        is_private = len(readers) == len(self._readers(region)) <= _MOST_READERS
        return bool(readers and is_private and self._join(region, readers[0]))

    def _join_producer(self, region: ir.Operation) -> None:
        sources = [op for op in map(defining_op, region.operands) if op and op in self._products]
        is_for_host = all(reader.name != _REGION for reader in self._readers(region))
        if is_for_host and sources and sources[0].block == region.block:
            self._join(sources[0], region)

    def _join(
        self, first: ir.Operation, second: ir.Operation, at_once: bool = False
    ) -> ir.Operation | None:
        if not _clear_way(first, second):
            return None
        self._products -= {first, second}
        self._products.add(joined := _joined(first, second, at_once))
        return joined


def _clear_way(first: ir.Operation, second: ir.Operation) -> bool:
    """Let `first` move down into `second`, if what needs it on the way can wait."""
    waiting = dependents_until(first, second)
    if not all(map(is_pure, waiting)) or set(map(defining_op, second.operands)) & set(waiting):
        return False
    for op in reversed(waiting):
        op.move_after(second)
    return True


def _number_steps(region: ir.Operation, start: int) -> int:
    """Count a region's steps from `start`, and give the number of its last."""
    ops = [op for op in operations(_body(region)) if STEP in op.attributes]
    numbers = {op: start + op.attributes[STEP].value for op in ops}
    for value in terminator(_body(region)).operands:
        if (root := defining_op(value)) is not None:
            numbers.setdefault(root, start)
    for op, number in numbers.items():
        op.attributes[STEP] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)
    return max(numbers.values(), default=start)


def _joined(first: ir.Operation, second: ir.Operation, at_once: bool) -> ir.Operation:
    last = _number_steps(first, 0)
    _number_steps(second, 0 if at_once else last + 1)
    given = [*first.opview.arguments, *second.opview.arguments]
    passed = set(first.results)
    arguments = list(dict.fromkeys(value for value in given if value not in passed))
    dims = {
        result: sizes
        for region in (first, second)
        for result, sizes in zip(region.results, flow.dims_by_result(region.opview), strict=True)
        if region == second or any(user != second for user in users(result))
    }
    location = ir.Location.fused([first.location, second.location])
    with ir.InsertionPoint(second), location:
        sizes = [size for each in dims.values() for size in each]
        joined = flow.dispatch_region([result.type for result in dims], arguments, sizes, None)
    block = joined.body.blocks[0]
    inner = dict(zip(arguments, block.arguments, strict=True))
    for region in (first, second):
        for argument, value in zip(_body(region).arguments, region.opview.arguments, strict=True):
            argument.replace_all_uses_with(inner[value])
        *ops, end = operations(_body(region))
        inner.update(zip(region.results, end.operands, strict=True))
        for op in ops:
            block.append(op)
    flow.ReturnOp([inner[result] for result in dims], loc=location, ip=ir.InsertionPoint(block))
    for old, new in zip(dims, joined.results, strict=True):
        old.replace_all_uses_with(new)
    erase(second)
    erase(first)
    return joined.operation
