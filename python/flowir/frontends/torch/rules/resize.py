"""`interpolate` and its gradients, and sampling on grids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import DType, Scalar, Size, Tensor, sampling
from flowir.frontends.ops.interpolation import LANCZOS, LINEAR, Filter, cubic
from flowir.frontends.ops.resize import (
    Resampling,
    coordinate_dtype,
    ratio,
    repeat_elements,
    resize,
    resize_gradient,
    resize_nearest,
)
from flowir.frontends.torch.registry import aten, result_shape, rule


@dataclass(frozen=True)
class _Mode:
    rank: int
    filter: Filter | None = None
    """None takes the nearest element."""
    antialias: bool = False
    centered: bool = False
    """Whether the nearest element is that of a pixel's centre, and not of its start."""

    def forward(self, x: Tensor, _sizes: Any, *options: Any) -> Tensor:
        axes, repeats = self._axes(x.shape, result_shape(), options, coordinate_dtype(x))
        if self.filter is None:
            if repeats.keys() == axes.keys():
                return repeat_elements(x, repeats)
            return resize_nearest(x, axes, coordinate_dtype(x))
        if x.dtype.kind != "float":
            raise ops.Unsupported("PyTorch filters integers in fixed point: convert to a float")
        return resize(x, axes, self.filter, self.antialias)

    def backward(self, gradient: Tensor, _sizes: Any, shape: list[Size], *options: Any) -> Tensor:
        axes, _ = self._axes(shape, gradient.shape, options, coordinate_dtype(gradient))
        return resize_gradient(gradient, shape, axes, self.filter, self.antialias)

    def _axes(
        self, before: Sequence[Size], after: Sequence[Size], options: Sequence[Any], dtype: DType
    ) -> tuple[dict[int, Resampling], dict[int, int]]:
        """What becomes of each axis that changes, and the factors that are whole numbers."""
        align_corners, scales = (options[0], options[1:]) if self.filter else (False, options)
        if len(scales) != self.rank or isinstance(scales[0], Sequence):
            scales = scales[0] or [None] * self.rank
        axes, repeats = {}, {}
        for axis, scale in enumerate(scales, 2):
            size, count = before[axis], after[axis]
            scale = None if isinstance(scale, int | float) and scale <= 0 else scale
            copies = self.antialias or self.filter is LINEAR or scale is None
            if ops.same_size(size, count) and copies:
                continue
            axes[axis] = self._resampling(size, count, scale, align_corners, dtype)
            factor = ops.size_div(count, size)
            if isinstance(factor, int) and ops.same_size(factor * size, count):
                if scale is None or scale == factor:
                    repeats[axis] = factor
        return axes, repeats

    def _resampling(
        self, size: Size, count: Size, scale: Any, align_corners: bool, dtype: DType
    ) -> Resampling:
        if align_corners:
            span = ops.size_if_less(1, count, size - 1, 0)
            step = ratio(span, ops.size_max(count - 1, 1), dtype)
        else:
            step = ratio(size, count, dtype) if scale is None else ratio(1, scale, dtype)

        def source(position: Scalar) -> Scalar:
            if self.filter is None:
                place = ops.floor((position + 0.5 if self.centered else position) * step)
                if self.rank != 2 or self.centered or scale is None:
                    return place
                # PyTorch's kernel for images has these two cases, whatever the scale is.
                place = ops.where(ops.equal(2 * size, count), ops.floor(position / 2), place)
            elif align_corners and not self.antialias:
                return position * step
            else:
                place = (position + 0.5) * step - 0.5
                if self.filter is not LINEAR or self.antialias:
                    return place
            return ops.where(ops.equal(size, count), position, ops.relu(place))

        return Resampling(count, source, step if self.antialias else None)


_MODES = {
    **{f"upsample_nearest{rank}d": _Mode(rank) for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _Mode(rank, centered=True) for rank in (1, 2, 3)},
    "upsample_linear1d": _Mode(1, LINEAR),
    "upsample_bilinear2d": _Mode(2, LINEAR),
    "upsample_trilinear3d": _Mode(3, LINEAR),
    "upsample_bicubic2d": _Mode(2, cubic(-0.75)),
    "_upsample_bilinear2d_aa": _Mode(2, LINEAR, antialias=True),
    "_upsample_bicubic2d_aa": _Mode(2, cubic(-0.5), antialias=True),
    "_upsample_lanczos2d_aa": _Mode(2, LANCZOS, antialias=True),
}

for _name, _mode in _MODES.items():
    if hasattr(aten, _name):  # Not every release of PyTorch has all.
        rule(getattr(aten, _name))(_mode.forward)
        rule(getattr(aten, f"{_name}_backward").default)(_mode.backward)

_FILTERS = LINEAR, None, cubic(-0.75)
_OUTSIDES: tuple[sampling.Outside, ...] = "zeros", "border", "reflection"


@rule(aten.grid_sampler, aten.grid_sampler_2d, aten.grid_sampler_3d)
def grid_sampler(x: Tensor, grid: Tensor, mode: int, outside: int, align_corners: bool) -> Tensor:
    return sampling.grid_sample(x, grid, _FILTERS[mode], _OUTSIDES[outside], align_corners)


@rule(aten.affine_grid_generator)
def affine_grid_generator(theta: Tensor, shape: list[Size], align_corners: bool) -> Tensor:
    return sampling.affine_grid(theta, shape[2:], align_corners)
