"""Schedules: checked loop transformations on blocks, down to intrinsics."""

from flowir.schedule.intrinsics.definition import Intrinsic
from flowir.schedule.intrinsics.registry import register_intrinsic
from flowir.schedule.intrinsics.testing import check_intrinsic
from flowir.schedule.schedule import Schedule
from flowir.schedule.trace import Trace

__all__ = ["Intrinsic", "Schedule", "Trace", "check_intrinsic", "register_intrinsic"]
