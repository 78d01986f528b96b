"""Making a tile a block of its own, and swapping it for an intrinsic."""

from collections.abc import Callable, Sequence
from itertools import count

from mlir import ir
from mlir.dialects import func, memref

from flowir.errors import ScheduleError
from flowir.ir import build, symbols, walk
from flowir.ir.values import DYNAMIC
from flowir.schedule import blocks
from flowir.schedule.analysis.accesses import Box
from flowir.schedule.analysis.dependences import overlap
from flowir.schedule.analysis.effects import may_alias
from flowir.schedule.analysis.expressions import Expr
from flowir.schedule.analysis.facts import Prover
from flowir.schedule.analysis.lifting import Emitter, all_of
from flowir.schedule.analysis.names import name_of
from flowir.schedule.analysis.structure import (
    BLOCK,
    INTRINSIC,
    at_end,
    body_of,
    enclosing,
    move_to_end,
    statements,
    variable_of,
)
from flowir.schedule.intrinsics.definition import Intrinsic, LoadedIntrinsic
from flowir.schedule.intrinsics.matching import Bindings, Matcher, Tile, strides_of
from flowir.schedule.primitives.nests import check_plain


def blockize(loop: ir.Operation) -> ir.Operation:
    check_plain(loop)
    inner = walk(loop, BLOCK)
    name = blocks.block_name(inner[-1]) if inner else name_of(variable_of(loop))
    block = blocks.make_block(blocks.fresh_name(f"{name}_tile", loop), [loop])
    # What was hidden as constant over a smaller tile stays hidden only if it still is.
    for kind in ("read", "write"):
        hidden = [blocks.declared_box(x) for b in inner for x in blocks.declarations(b, kind, True)]
        for region in blocks.declarations(block, kind):
            box = blocks.declared_box(region)
            if box in hidden and all(size == 1 for size in box.sizes):
                region.attributes["hidden"] = ir.UnitAttr.get()
    return block


def tensorize(target: ir.Operation, intrinsic: Intrinsic) -> ir.Operation:
    block = target if target.name == BLOCK else blockize(target)
    loaded = LoadedIntrinsic(intrinsic)
    try:
        matcher = Matcher(block, loaded)
        bindings = matcher.match()
        _check_regions(block, loaded, bindings)
        conditions = matcher.found.conditions_for_whole_tile()
        _check_disjoint(loaded, bindings, Prover(matcher.found.scope.facts.at(block)))
    except ScheduleError as error:
        name = blocks.block_name(block)
        raise ScheduleError(f"block '{name}' does not match '{loaded.name}': {error}") from None
    callee = add_implementation(loaded, enclosing(block, "builtin.module")[-1])

    def call() -> None:
        bound = [(bindings[argument], type) for argument, type in matcher.types.items()]
        operands = [view_of(x, type) if isinstance(x, Tile) else Emitter()(x) for x, type in bound]
        func.CallOp([], callee, operands)

    _replace_body(block, call, conditions)
    return block


def _replace_body(
    block: ir.Operation, call: Callable[[], None], conditions: Sequence[Expr]
) -> None:
    old = statements(body_of(block))
    with at_end(body_of(block)):
        if not conditions:
            call()
            for op in reversed(old):
                op.erase()
            return
        # A tile that sticks out of the loops' range keeps its loops.
        emit = Emitter()
        build.if_else(all_of(emit.compare("sge", x, 0) for x in conditions), [], call, lambda: None)
    move_to_end(old, statements(body_of(block))[-1].regions[1].blocks[0])


def _check_regions(block: ir.Operation, loaded: LoadedIntrinsic, bindings: Bindings) -> None:
    for kind in ("read", "write"):
        wanted = [region.operands[0] for region in blocks.declarations(loaded.pattern, kind)]
        tiles = [tile.box for tile in map(bindings.get, wanted) if isinstance(tile, Tile)]
        visible = list(map(blocks.declared_box, blocks.declarations(block, kind)))
        counts = f"the block {kind}s {len(visible)} regions and the intrinsic {len(wanted)}"
        for index, box in enumerate(visible):
            if all(box.buffer != tile.buffer for tile in tiles):
                raise ScheduleError(
                    f"{counts}: {kind} {index}, {box}, has no counterpart. If it only gives "
                    "addresses, hide it with hide_index_accesses or unsafe_hide_buffer_access"
                )
        for tile in tiles:
            if all(box.buffer != tile.buffer for box in visible):
                raise ScheduleError(f"{counts}: the {kind} of {tile} is hidden or not declared")


def _check_disjoint(loaded: LoadedIntrinsic, bindings: Bindings, known: Prover) -> None:
    """An implementation takes its steps in another order, which shows if its tiles overlap."""
    tiles = [bindings[argument] for argument in body_of(loaded.description).arguments]
    boxes = {number: tile.box for number, tile in enumerate(tiles) if isinstance(tile, Tile)}
    for written in sorted(loaded.written):
        for number, other in boxes.items():
            if number != written and _may_overlap(boxes[written], other, known):
                raise ScheduleError(f"{boxes[written]} is written, and may overlap {other}")


def _may_overlap(first: Box, second: Box, known: Prover) -> bool:
    if first.buffer != second.buffer:
        return may_alias(first.buffer, second.buffer)
    return not known.given(overlap(first, second)).is_contradictory()


def add_implementation(loaded: LoadedIntrinsic, module: ir.Operation) -> str:
    """Copy the implementation into `module` as a private function, and give its name."""
    taken = symbols(module)
    names = (loaded.name + f"_{number}" * bool(number) for number in count())
    name = next(name for name in names if name not in taken)
    function = loaded.implementation.clone(ip=ir.InsertionPoint(module.regions[0].blocks[0]))
    function.attributes["sym_name"] = ir.StringAttr.get(name)
    function.attributes["sym_visibility"] = ir.StringAttr.get("private")
    function.attributes[INTRINSIC] = ir.UnitAttr.get()
    return name


def view_of(tile: Tile, type: ir.MemRefType) -> ir.Value:
    """Build a view of `tile` that has the given type."""
    box, view = tile.box, tile.box.buffer
    if box.offsets:
        strides = strides_of(view.type) or []
        layout = ir.StridedLayoutAttr.get(DYNAMIC, [strides[axis] for axis in tile.axes])
        result = ir.MemRefType.get(type.shape, type.element_type, layout, view.type.memory_space)
        rank, sizes = len(box.offsets), [size.constant_term for size in box.sizes]
        offsets = Emitter().all(box.offsets)
        view = memref.SubViewOp(result, view, offsets, [], [], [DYNAMIC] * rank, sizes, [1] * rank)
        view = view.result
    return view if view.type == type else memref.cast(type, view)
