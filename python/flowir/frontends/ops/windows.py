"""Windows that slide along the last axes of a tensor, as those of convolutions and pools do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlir import ir

from flowir.frontends import ops
from flowir.frontends.ops import Scalar, Size, Tensor
from flowir.symbolic.polynomial import product


@dataclass(frozen=True)
class Window:
    """How a window moves along one axis, which is padded by `before` and `after`."""

    taps: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0
    overhangs: bool = False
    """Whether the last window may end beyond the padding, if it starts before the padding does."""

    def __post_init__(self) -> None:
        if not (isinstance(self.stride, int) and isinstance(self.dilation, int)):
            raise ops.Unsupported("a window's stride and dilation must be constants")
        if min(self.stride, self.dilation) < 1:
            raise ops.Unsupported("a window's stride and dilation must be positive")
        ops.require_at_most(1, self.taps, "a window must have at least one element")

    @property
    def reach(self) -> Size:
        """From its first tap to its last, both included."""
        return (self.taps - 1) * self.dilation + 1

    def count(self, size: Size) -> Size:
        """The number of its positions on an axis of `size`."""
        slack = size + self.before + self.after - self.reach + self.overhangs * (self.stride - 1)
        ops.require_at_most(-self.stride, slack, "a window is larger than its padded input")
        count = ops.size_div(slack + self.stride, self.stride)
        if self.overhangs:
            return ops.size_min(count, ops.size_ceil_div(size + self.before, self.stride))
        return count

    def without_overhang(self, size: Size) -> "Window":
        """A single window may be far larger than the axis. This one ends where the padding does."""
        padded = size + self.before + self.after
        if not (self.overhangs and isinstance(padded, int) and isinstance(self.reach, int)):
            return self
        if not 0 < padded < self.reach:
            return self
        taps = ops.size_ceil_div(padded, self.dilation)
        return replace(self, taps=taps, overhangs=False)

    def covering(self, count: Size, size: Size) -> "Window":
        """The same, with the padding after an axis of `size` that `count` positions just read."""
        after = (count - 1) * self.stride + self.reach - self.before - size
        return replace(self, after=after, overhangs=False)

    def source(self, position: Scalar, tap: Scalar | int) -> Scalar:
        """Where a tap is on the axis without its padding."""
        return position * self.stride + tap * self.dilation - self.before


def counts_of(x: Tensor, windows: Sequence[Window]) -> list[Size]:
    if x.rank < len(windows):
        raise ops.Unsupported(f"a tensor of rank {x.rank} has too few axes for the window")
    return [window.count(size) for window, size in zip(windows, x.shape[-len(windows) :])]


def padded_for(x: Tensor, windows: Sequence[Window], fill: ops.Number) -> Tensor:
    """`x` with the padding that the windows read."""
    after = [
        ops.size_max((count - 1) * w.stride + w.reach - w.before - size, 0)
        if w.overhangs
        else w.after
        for w, count, size in zip(windows, counts_of(x, windows), x.shape[-len(windows) :])
    ]
    others = [0] * (x.rank - len(windows))
    return ops.pad(x, others + [w.before for w in windows], others + after, fill)


def sliding(
    leading: Sequence[int], windows: Sequence[Window], first_position: int, first_tap: int
) -> ir.AffineMap:
    """The map of a padded tensor. `leading` has the loops of its other axes."""
    loop = ir.AffineDimExpr.get
    moving = [
        loop(first_position + axis) * window.stride + loop(first_tap + axis) * window.dilation
        for axis, window in enumerate(windows)
    ]
    loops = max(first_position, first_tap) + len(windows)
    return ir.AffineMap.get(loops, 0, [*map(loop, leading), *moving])


def fold_taps(
    inits: Sequence[Tensor],
    taps: Sequence[Size],
    step: Callable[..., Any],
    inputs: Sequence[ops.Operand] = (),
) -> list[Tensor]:
    """Fold `step(position, tap, *elements, *totals)` over `taps`, for each position of the inits.

    The loops of `inputs` are those of the inits, and then those of the taps.
    """
    rank = inits[0].rank
    loops = range(rank + len(taps))

    def body(_: Scalar, *elements: Scalar) -> Any:
        at = [ops.position(loop) for loop in loops]
        return step(at[:rank], at[rank:], *elements)

    # A loop takes its size from an operand.
    extent = ops.empty(taps, ops.F32), tuple(loops[rank:])
    return ops.accumulate([extent, *inputs], [ops.whole(init) for init in inits], body)


def unfold(x: Tensor, windows: Sequence[Window]) -> Tensor:
    """The leading axes, then an axis for each window's taps, then one for each one's positions."""
    first = x.rank - len(windows)
    shape = [*x.shape[:first], *(w.taps for w in windows), *counts_of(x, windows)]
    access = sliding(range(first), windows, x.rank, first)
    if 0 in shape:
        return ops.empty(shape, x.dtype)
    return ops.compute(shape, [(padded_for(x, windows, 0), access)], lambda element: element)


def overlap_add(columns: Tensor, windows: Sequence[Window], sizes: Sequence[Size]) -> Tensor:
    """The transpose of `unfold`: each element is added where it came from, on axes of `sizes`."""
    first = columns.rank - 2 * len(windows)
    counts = columns.shape[-len(windows) :]
    # Without dilation, only every stride-th tap can land on an element.
    steps = [w.stride if w.dilation == 1 else 1 for w in windows]

    def step(at: list[Scalar], turns: list[Scalar], total: Scalar) -> Scalar:
        taps, positions, lands = [], [], ops.scalar(True)
        for w, count, skip, here, turn in zip(windows, counts, steps, at[first:], turns):
            tap = (here + w.before) % skip + turn * skip
            start = here + w.before - tap * w.dilation
            position = ops.quotient(start, w.stride)
            lands &= (tap < w.taps) & (start >= 0) & (position < count)
            lands &= ops.equal(position * w.stride, start)
            taps.append(ops.minimum(tap, w.taps - 1))
            positions.append(ops.clamp(position, 0, count - 1))
        element = columns.at(*at[:first], *taps, *positions).to(total.dtype)
        return ops.where(lands, total + element, total)

    zeros = ops.full([*columns.shape[:first], *sizes], 0, ops.computed_in(columns.dtype))
    if 0 in columns.shape:
        return zeros.to(columns.dtype)
    turns = [ops.size_ceil_div(w.taps, skip) for w, skip in zip(windows, steps)]
    return fold_taps([zeros], turns, step)[0].to(columns.dtype)


def fold_columns(columns: Tensor, windows: Sequence[Window], sizes: Sequence[Size]) -> Tensor:
    """`overlap_add` of `... x (channels * taps) x positions`."""
    taps, counts = [w.taps for w in windows], list(map(Window.count, windows, sizes))
    ops.require_equal(columns.shape[-1], product(counts), "the columns do not cover the image")
    channels = ops.size_div(columns.shape[-2], product(taps))
    columns = ops.reshape(columns, [*columns.shape[:-2], channels, *taps, *counts])
    return overlap_add(columns, windows, sizes)
