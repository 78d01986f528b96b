"""Check a plan. On purpose, this shares no code with the planner."""

import bisect
from collections.abc import Callable, Sequence


class PlanError(Exception):
    """A plan that would corrupt memory."""


def check_plan(
    buffers: Sequence[tuple[int, int, int]],
    offsets: Sequence[int],
    *,
    alignment: int = 1,
    capacity: int | None = None,
    exclusive: Callable[[int, int], bool] | None = None,
) -> None:
    """Raise `PlanError` unless all buffers are aligned, in the arena, and apart while live.

    `exclusive` tells, by their numbers, of two buffers that never exist in the same run.
    """
    if len(buffers) != len(offsets):
        raise PlanError(f"there are {len(buffers)} buffers but {len(offsets)} offsets")
    events = []
    for index, ((start, end, size), offset) in enumerate(zip(buffers, offsets, strict=True)):
        if offset < 0 or offset % alignment:
            raise PlanError(f"buffer {index} is at {offset}, which is not aligned to {alignment}")
        if capacity is not None and offset + size > capacity:
            raise PlanError(f"buffer {index} ends at {offset + size}, beyond {capacity} bytes")
        if size and start < end:
            events += [(start, True, index), (end, False, index)]

    live: list[tuple[int, int, int]] = []
    for step, starts, index in sorted(events):
        bottom, top = offsets[index], offsets[index] + buffers[index][2]
        at = bisect.bisect_left(live, (bottom, top, index))
        if not starts:
            del live[at]
            continue
        # Without exclusive buffers the live ones are disjoint, so only neighbours can collide.
        for other_bottom, other_top, other in live if exclusive else live[max(at - 1, 0) : at + 1]:
            collide = bottom < other_top and other_bottom < top
            if collide and not (exclusive and exclusive(index, other)):
                raise PlanError(f"buffers {other} and {index} share bytes at step {step}")
        live.insert(at, (bottom, top, index))
