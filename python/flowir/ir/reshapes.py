"""Any reshape as `tensor.collapse_shape` and `tensor.expand_shape`, which fusion sees through."""

import math
from collections.abc import Sequence
from itertools import accumulate

from mlir import ir
from mlir.dialects import tensor

from flowir.ir import build
from flowir.ir.slices import dynamic_part, static_part, tensor_type
from flowir.ir.tensor_ops import cast
from flowir.ir.values import DYNAMIC
from flowir.symbolic.polynomial import Size, exact_quotient, product

Grouping = list[tuple[int, int]]
"""Runs of dimensions with equal element counts: how many of the source's, and of the result's."""


def finest_grouping(source: Sequence[Size], target: Sequence[Size]) -> Grouping:
    """Pairs up dimensions from the last, so that spare unit dimensions join the leading run."""
    if product(source) != product(target):
        return [(len(source), len(target))]
    left, right = list(source), list(target)
    runs: Grouping = []
    while left and right:
        before = len(left), len(right)
        a, b = left.pop(), right.pop()
        while a != b:
            if left and (not right or exact_quotient(a, b) is None):
                a = a * left.pop()
            else:
                b = b * right.pop()
        runs.insert(0, (before[0] - len(left), before[1] - len(right)))
    if runs:
        runs[0] = (runs[0][0] + len(left), runs[0][1] + len(right))
    return runs


def regrouped(value: ir.Value, sizes: Sequence[build.Size], grouping: Grouping) -> ir.Value:
    """`value` with the shape `sizes`. The caller makes sure that the element counts agree."""
    element, rank = value.type.element_type, value.type.rank
    if not rank or not sizes:
        value = cast(value, tensor_type([1] * rank, element))
        sizes, grouping = [1] * len(sizes), []
    merged = _groups([count for count, _ in grouping])
    split = _groups([count for _, count in grouping])
    if len(merged) < rank:
        middle = tensor_type(_merged_shape(value.type.shape, merged), element)
        value = tensor.collapse_shape(middle, value, merged)
    static = static_part(sizes)
    value = cast(value, tensor_type(_merged_shape(static, split), element))
    if len(split) < len(sizes):
        result = tensor_type(sizes, element)
        value = tensor.expand_shape(result, value, split, dynamic_part(sizes), static)
    return value


def _groups(counts: Sequence[int]) -> list[list[int]]:
    ends = accumulate(counts)
    return [list(range(end - count, end)) for count, end in zip(counts, ends, strict=True)]


def _merged_shape(shape: Sequence[int], groups: Sequence[Sequence[int]]) -> list[int]:
    runs = [[shape[axis] for axis in group] for group in groups]
    return [DYNAMIC if DYNAMIC in run else math.prod(run) for run in runs]
