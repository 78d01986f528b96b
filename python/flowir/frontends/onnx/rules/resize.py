"""Resize, and sampling on grids and in boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, chosen, rule
from flowir.frontends.onnx.rules.constants import checked_shape
from flowir.frontends.onnx.values import Array, Known, Sizes, as_sizes
from flowir.frontends.ops import Scalar, Size, Tensor, Unsupported, resize, sampling
from flowir.frontends.ops.interpolation import LINEAR, cubic

Real = float | Scalar
_ROUNDINGS: dict[str, ops.Operation] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}
_EXACT_DENOMINATOR = 256
"""A scale with no larger one multiplies a size without rounding."""


@dataclass(frozen=True)
class _Axis:
    """Its methods are the coordinate transformations. As in ONNX Runtime, they round to f32."""

    size: Size
    count: Size
    scale: Real
    start: Real
    stop: Real

    def asymmetric(self, position: Scalar) -> Scalar:
        return position / self.scale

    def tf_half_pixel_for_nn(self, position: Scalar) -> Scalar:
        return (position + 0.5) / self.scale

    def half_pixel(self, position: Scalar) -> Scalar:
        return self.tf_half_pixel_for_nn(position) - 0.5

    def pytorch_half_pixel(self, position: Scalar) -> Scalar:
        return ops.where(ops.greater(self.count, 1), self.half_pixel(position), 0)

    def half_pixel_symmetric(self, position: Scalar) -> Scalar:
        covered = ops.scalar(self.count, position.dtype) / self.scale
        return (self.size - covered) / 2 + self.half_pixel(position)

    def align_corners(self, position: Scalar) -> Scalar:
        return position * (self.size - 1) / ops.size_max(self.count - 1, 1)

    def tf_crop_and_resize(self, position: Scalar) -> Scalar:
        start, stop = (ops.scalar(end, position.dtype) for end in (self.start, self.stop))
        spread = start * (self.size - 1) + self.align_corners(position * (stop - start))
        return ops.where(ops.greater(self.count, 1), spread, (start + stop) / 2 * (self.size - 1))


_TRANSFORMATIONS = {name: each for name, each in vars(_Axis).items() if not name.startswith("_")}


def _reals(x: Array | None, count: int, name: str) -> list[Real]:
    """An empty tensor stands for an input that is left out."""
    if x is None or 0 in x.shape:
        return []
    ops.require_equal(math.prod(x.shape), count, f"{name} must have {count} entries")
    if isinstance(x, Known):
        return [*x.array.astype(np.float32).reshape(-1).tolist()]
    return [ops.reshape(x, [count]).at(number).to(ops.F32) for number in range(count)]


def _scaled(size: Size, scale: Real, bias: float = 0.0) -> Size:
    """`size * scale + bias`, rounded down."""
    if isinstance(scale, Scalar):
        ops.check((scale > 0) & (scale * size < 2.0**48), "a scale is not positive, or too large")
    elif not 0 < scale < 2.0**48:
        raise Unsupported(f"a scale must be positive and finite, not {scale}")
    elif not bias and (exact := Fraction(scale)).denominator <= _EXACT_DENOMINATOR:
        return ops.size_div(size * exact.numerator, exact.denominator)
    elif isinstance(size, int):
        return int(np.float32(size) * np.float32(scale) + np.float32(bias))
    return ops.as_size((ops.scalar(size, ops.F32) * scale + bias).to(ops.I64))


def _counts_and_scales(
    before: Sequence[Size], scales: list[Real], sizes: Sizes, policy: str
) -> tuple[Sizes, list[Real]]:
    if bool(scales) == bool(sizes):
        raise Unsupported("it needs either scales or sizes")
    if scales:
        return list(map(_scaled, before, scales)), scales
    if len(sizes) != len(before):
        raise Unsupported(f"sizes must have {len(before)} entries")
    scales = [resize.ratio(count, ops.size_max(size, 1)) for count, size in zip(sizes, before)]
    picks = {"stretch": None, "not_larger": (min, ops.minimum), "not_smaller": (max, ops.maximum)}
    if (pick := chosen("keep_aspect_ratio_policy", policy, picks)) is None:
        return sizes, scales
    scale = reduce(pick[any(isinstance(each, Scalar) for each in scales)], scales)
    return [_scaled(size, scale, 0.5) for size in before], [scale] * len(before)


@rule("Resize")
def resize_rule(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    node: Node,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation = coordinate_transformation_mode
    if node.opset < 11:
        roi, scales, transformation, nearest_mode = None, roi, "asymmetric", "floor"
    source = chosen("coordinate_transformation_mode", transformation, _TRANSFORMATIONS)
    filter = chosen(
        "mode", mode, {"nearest": None, "linear": LINEAR, "cubic": cubic(cubic_coeff_a)}
    )
    if antialias and filter is None:
        raise Unsupported("antialias needs the mode linear or cubic")
    crops = transformation == "tf_crop_and_resize"
    named = [ops.axis_of(axis, x.rank) for axis in axes or range(x.rank)]
    before, count = [x.shape[axis] for axis in named], len(named)
    counts, factors = _counts_and_scales(
        before,
        _reals(scales, count, "scales"),
        [] if sizes is None else as_sizes(sizes),
        keep_aspect_ratio_policy,
    )
    ends = _reals(roi if crops else None, 2 * count, "roi") or [0.0] * count + [1.0] * count
    each_axis = map(_Axis, before, checked_shape(counts), factors, ends, ends[count:])
    changed = {n: a for n, a in zip(named, each_axis) if (a.scale, a.start, a.stop) != (1, 0, 1)}
    if filter is None:
        y = _nearest(x, changed, transformation, nearest_mode, rounds_outwards=node.opset < 11)
    else:
        resamplings = {
            n: resize.Resampling(a.count, partial(source, a), 1 / a.scale if antialias else None)
            for n, a in changed.items()
        }
        y = resize.resize(x, resamplings, filter, bool(exclude_outside))
    for number, axis in changed.items() if crops else ():
        y = _extrapolated(y, number, axis, extrapolation_value)
    return _rounded(y, x.dtype)


def _nearest(
    x: Tensor, axes: dict[int, _Axis], transformation: str, mode: str, rounds_outwards: bool
) -> Tensor:
    rounding = chosen("nearest_mode", mode, _ROUNDINGS)
    repeats = {
        n: int(a.scale) for n, a in axes.items() if isinstance(a.scale, float) and a.scale % 1 == 0
    }
    if len(repeats) == len(axes) and (transformation, mode.partition("_")[0]) in (
        ("asymmetric", "floor"),
        ("half_pixel", "round"),
    ):
        return resize.repeat_elements(x, repeats)

    def resampling(axis: _Axis) -> resize.Resampling:
        def source(position: Scalar) -> Scalar:
            place = _TRANSFORMATIONS[transformation](axis, position)
            if rounds_outwards:  # Before opset 11, an axis that shrinks rounds up.
                return ops.where(ops.less(axis.scale, 1), ops.ceil(place), rounding(place))
            return rounding(place)

        return resize.Resampling(axis.count, source)

    return resize.resize_nearest(x, {number: resampling(axis) for number, axis in axes.items()})


def _extrapolated(y: Tensor, number: int, axis: _Axis, fill: float) -> Tensor:
    def element(value: Scalar) -> Scalar:
        place = axis.tf_crop_and_resize(ops.position(number).to(ops.F32))
        return ops.where((place < 0) | (place > axis.size - 1), ops.scalar(fill, y.dtype), value)

    return ops.elementwise(element, y)


def _rounded(y: Tensor, dtype: ops.DType) -> Tensor:
    if y.dtype is dtype or dtype.kind in ("float", "bool"):
        return y.to(dtype)
    return ops.saturated(ops.round_even(y), dtype)


@rule("Upsample")
def upsample(x: Tensor, scales: Array, *, node: Node, mode: str = "nearest") -> Tensor:
    return resize_rule(x, scales, node=Node(node.op, 10, node.outputs), mode=mode)


@rule("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    filters = {"nearest": None, "linear": LINEAR, "cubic": cubic(-0.75)}
    filter = chosen("mode", mode.removeprefix("bi"), filters)
    outside = chosen(
        "padding_mode", padding_mode, {n: n for n in ("zeros", "border", "reflection")}
    )
    y = sampling.grid_sample(x, grid, filter, outside, bool(align_corners))
    return y.to(x.dtype)


@rule("AffineGrid")
def affine_grid(theta: Tensor, size: Sizes, *, align_corners: int = 0) -> Tensor:
    return sampling.affine_grid(theta, checked_shape(size[2:]), bool(align_corners))


@rule("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    node: Node,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    shift = shift if node.opset >= 16 else 0.0
    boxes = boxes.to(ops.computed_in(boxes.dtype)) * spatial_scale - shift
    largest, least = chosen("mode", mode, {"avg": False, "max": True}), -math.inf if shift else 1.0
    counts = [output_height, output_width]
    return sampling.roi_align(x, boxes, images, counts, sampling_ratio, least, largest)
