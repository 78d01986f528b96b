"""Staging a block's reads or writes in a small contiguous buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import cf, memref

from flowir.errors import ScheduleError
from flowir.ir import erase, replace
from flowir.ir.queries import is_within
from flowir.schedule import blocks
from flowir.schedule.analysis.accesses import Access, Box, Scope, Sweep, trip_count
from flowir.schedule.analysis.effects import may_alias
from flowir.schedule.analysis.expressions import Call, Expr, expr, maximum, minimum
from flowir.schedule.analysis.facts import Prover
from flowir.schedule.analysis.lifting import Emitter
from flowir.schedule.analysis.names import loop_name, name_of, named
from flowir.schedule.analysis.structure import (
    BLOCK,
    at_end,
    body_of,
    enclosing,
    variable_of,
)
from flowir.schedule.primitives.hiding import visible_region
from flowir.schedule.primitives.nests import new_loop

CACHE = "sched.cache"
"""The attribute of a cache's allocation."""


def cache_read(block: ir.Operation, index: int, at: ir.Operation | None = None) -> ir.Operation:
    site = _Site.find(block, visible_region(block, "read", index).operands[0], at)
    if site.scope.writes.may_change(site.buffer):
        raise ScheduleError(
            f"{name_of(site.buffer)} may be written in {site.name}, so a copy would go stale"
        )
    return _cache(site, [a for a in site.accesses() if is_within(a.op, block)], write_back=False)


def cache_write(block: ir.Operation, index: int, at: ir.Operation | None = None) -> ir.Operation:
    site = _Site.find(block, visible_region(block, "write", index).operands[0], at)
    return _cache(site, site.accesses(), write_back=True)


@dataclass(frozen=True)
class _Site:
    """Where a cache lives: around the op of `scope`, or around each iteration of it."""

    buffer: ir.Value
    scope: Scope
    per_iteration: bool

    @staticmethod
    def find(block: ir.Operation, buffer: ir.Value, at: ir.Operation | None) -> "_Site":
        loops = blocks.loops_around(block)
        if at is not None and at not in loops:
            name = blocks.block_name(block)
            raise ScheduleError(f"{loop_name(at)} is not one of the loops of block '{name}'")
        site = _Site(buffer, Scope(at or (loops[0] if loops else block)), at is not None)
        if site.scope.varies(buffer):
            raise ScheduleError(f"{name_of(buffer)} is made inside {site.name}")
        return site

    @property
    def name(self) -> str:
        return "the block" if self.scope.op.name == BLOCK else loop_name(self.scope.op)

    @property
    def first(self) -> ir.Operation:
        """The first op that the cache is in use for."""
        op = self.scope.op
        return body_of(op).operations[0].operation if self.per_iteration else op

    def accesses(self) -> list[Access]:
        return [a for a in self.scope.accesses if may_alias(a.box.buffer, self.buffer)]

    def always_runs(self, op: ir.Operation) -> bool:
        """Whether `op` is under no condition in the site, and in no loop that may be empty."""
        top = self.scope.op
        while op != top and not (op.parent == top and self.per_iteration):
            parent = op.parent
            is_body = parent.name == BLOCK and op.block == body_of(parent)
            is_loop = parent.name == "scf.for" and trip_count(parent, self.scope.lift).constant
            if not (is_body or is_loop):
                return False
            op = parent
        return True

    def is_fixed(self, expression: Expr, may_load: bool) -> bool:
        """Whether `expression` can be computed where the cache is filled."""
        own = [variable_of(self.scope.op)] if self.per_iteration else []
        if any(self.scope.varies(value) and value not in own for value in expression.values()):
            return False
        calls = (atom.name for atom in expression.all_atoms if isinstance(atom, Call))
        return may_load or "memref.load" not in calls


def _cache(site: _Site, accesses: Sequence[Access], write_back: bool) -> ir.Operation:
    buffer, scope, name = site.buffer, site.scope, name_of(site.buffer)
    if not accesses:
        raise ScheduleError(f"the block declares a region of {name} but does not access it")
    for access in accesses:
        if access.box.buffer != buffer:
            other = name_of(access.box.buffer)
            raise ScheduleError(f"{other} is used in {site.name} too, and may overlap {name}")
        if access.op.name not in ("memref.load", "memref.store"):
            raise ScheduleError(
                f"{name} is used by '{access.op.name}'; make caches before calling tensorize"
            )
    # An index load may move out to the copy only if the program was going to do it anyway.
    certain = [access for access in accesses if site.always_runs(access.op)]
    loaded = {atom for access in certain for part in access.box.offsets for atom in part.all_atoms}
    sweep = Sweep(scope.lift, lambda part: site.is_fixed(part, loaded.issuperset(part.all_atoms)))
    box = sweep.cover([access.box for access in accesses])
    clipped = [axis for axis in range(len(box.sizes)) if not _is_reached(box, axis, certain, sweep)]
    ranges = _copied_ranges(box, clipped, site)
    checks = [_unproved_axes(access, clipped, scope) for access in accesses]
    extents = scope.lift.dims(buffer)
    stale = {parent: None for access in accesses for parent in enclosing(access.op, BLOCK)}

    after = at_end(body_of(scope.op)) if site.per_iteration else ir.InsertionPoint.after(scope.op)
    with ir.InsertionPoint(site.first):
        cache = _allocate(box, f"{name}_cache")
        result = _copy(box, ranges, cache, f"{name}_cache", inwards=True)
    with after:
        if write_back:
            result = _copy(box, ranges, cache, f"{name}_flush", inwards=False)
        memref.DeallocOp(cache)
    for access, axes in zip(accesses, checks, strict=True):
        with ir.InsertionPoint(access.op), access.op.location:
            _redirect(access, box, cache, [(axis, extents[axis]) for axis in axes])
    for block in stale:
        blocks.declare(block)
    return result


def _is_reached(box: Box, axis: int, certain: Sequence[Access], sweep: Sweep) -> bool:
    """Whether the program is sure to index both ends of the box, so that a copy may too."""
    for access in certain:
        offset = access.box.offsets[axis]
        moving = [atom for atom in offset.factors if sweep.bounds(expr(atom)) != (expr(atom),) * 2]
        ends = (box.offsets[axis], box.offsets[axis] + box.sizes[axis] - 1)
        if sweep.bounds(offset) == ends and not any(isinstance(atom, Call) for atom in moving):
            return True
    return False


def _copied_ranges(box: Box, clipped: Sequence[int], site: _Site) -> list[tuple[Expr, Expr]]:
    """For each dimension, the part of the cache that lies inside the buffer."""
    scope = site.scope
    known = Prover(scope.facts.at(site.first))
    ranges = []
    for axis, extent in enumerate(scope.lift.dims(box.buffer)):
        offset, start, stop = box.offsets[axis], expr(0), box.sizes[axis]
        if axis in clipped and not known.proves(offset):
            start = maximum(offset * -1, 0)
        if axis in clipped and not known.proves(extent - offset - stop):
            stop = minimum(stop, extent - offset)
        ranges.append((start, stop))
    return ranges


def _unproved_axes(access: Access, clipped: Sequence[int], scope: Scope) -> list[int]:
    """The dimensions in which an access might be inside the cache but outside the buffer."""
    known, offsets = Prover(scope.facts.at(access.op)), access.box.offsets
    extents = scope.lift.dims(access.box.buffer)
    return [n for n in clipped if not known.proves(offsets[n], extents[n] - offsets[n] - 1)]


def _allocate(box: Box, name: str) -> ir.Value:
    sizes, shape = Emitter().mixed(maximum(size, 0) for size in box.sizes)
    type = ir.MemRefType.get(shape, box.buffer.type.element_type)
    allocation = memref.AllocOp(type, sizes, [], alignment=64, loc=named(name, ir.Location.current))
    allocation.attributes[CACHE] = ir.UnitAttr.get()
    return allocation.result


def _copy(
    box: Box, ranges: Sequence[tuple[Expr, Expr]], cache: ir.Value, name: str, inwards: bool
) -> ir.Operation:
    """Build loops around a block that copies between a buffer and its cache."""
    emit = Emitter()
    bounds = [emit.all([start, stop, expr(1)]) for start, stop in ranges]
    emit.all(box.offsets)
    where, positions = ir.InsertionPoint.current, []
    for axis, bound in enumerate(bounds):
        with where:
            loop = new_loop(bound, f"c{axis}")
        where = at_end(body_of(loop))
        positions.append(variable_of(loop))
    with where:
        indices = [emit(a + expr(b)) for a, b in zip(box.offsets, positions, strict=True)]
        ends = [(box.buffer, indices), (cache, positions)]
        source, target = ends if inwards else ends[::-1]
        load = memref.LoadOp(*source).operation
        store = memref.StoreOp(load.result, *target).operation
    return blocks.make_block(blocks.fresh_name(name, load), [load, store])


def _redirect(
    access: Access, box: Box, cache: ir.Value, checks: Sequence[tuple[int, Expr]]
) -> None:
    emit, op = Emitter(), access.op
    for axis, extent in checks:
        message = f"an index into {name_of(box.buffer)} is out of range in dimension {axis}"
        cf.AssertOp(emit.compare("ult", access.box.offsets[axis], extent), message)
    indices = emit.all(a - b for a, b in zip(access.box.offsets, box.offsets, strict=True))
    if access.writes:
        memref.StoreOp(op.operands[0], cache, indices)
        erase(op)
    else:
        replace(op, [memref.load(cache, indices)])
