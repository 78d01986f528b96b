"""Express a function's integers and buffer dimensions in terms of its arguments."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from mlir import ir

from flowir.analysis import control
from flowir.analysis.shapes import result_shape
from flowir.ir import ancestors, terminator
from flowir.ir.functions import callee_name, is_public
from flowir.ir.values import with_values
from flowir.passes.workspace.arithmetic import (
    affine_results,
    ceil_quotient,
    result_of,
    select,
    width_of,
)
from flowir.symbolic.evaluation import instantiate
from flowir.symbolic.sizes import Size, as_size, between, data, input_size, maximum, minimum

_BOUNDS = "flowir.bounds"

Facts = tuple[Size, ...]
"""What is known of a value: its dimensions, an integer's value, or nothing for other types."""


def is_ranked(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType | ir.RankedTensorType)


def is_variable(type: ir.Type) -> bool:
    """Whether values of `type` have facts that the type itself does not give."""
    return not type.has_static_shape if is_ranked(type) else width_of(type) is not None


def bounds_of(function: ir.Operation) -> dict[int, list[int]]:
    """The bounds of each argument that has some. Only calls from outside are held to bounds."""
    if not is_public(function) or "arg_attrs" not in function.attributes:
        return {}
    arguments = enumerate(function.attributes["arg_attrs"])
    return {
        number: list(attributes[_BOUNDS])
        for number, attributes in arguments
        if _BOUNDS in attributes
    }


def argument_facts(number: int, type: ir.Type, bounds: Sequence[int] = ()) -> Facts:
    """The facts of a function's argument, made of inputs. A negative bound is none."""
    if not is_ranked(type):
        return () if width_of(type) in (None, 1) else (input_size(number, -1),)
    limits = {axis: bound for axis, bound in enumerate(bounds) if bound >= 0}
    return tuple(
        input_size(number, axis, limits.get(axis)) if type.is_dynamic_dim(axis) else as_size(size)
        for axis, size in enumerate(type.shape)
    )


class Shapes:
    """A forward analysis of one function. What it cannot follow becomes an unknown number."""

    def __init__(
        self,
        function: ir.Operation,
        sites: Collection[ir.Operation],
        results: Mapping[str, list[Facts]],
        serials: Iterator[int],
    ) -> None:
        """Regions matter only for `sites` or their op's results. `results` describes callees."""
        self._results, self._serials = results, serials
        self._opened = {outer for site in sites for outer in ancestors(site)}
        self._facts: dict[ir.Value, Facts] = {}
        bounds = bounds_of(function)
        for number, argument in enumerate(function.regions[0].blocks[0].arguments):
            self._set(argument, argument_facts(number, argument.type, bounds.get(number, ())))
        self.returned: list[Facts] = self._region(function.regions[0])

    def of(self, value: ir.Value) -> Facts:
        if value not in self._facts:
            self._facts[value] = self._unknown(value.type)
        return self._facts[value]

    def number(self, value: ir.Value | int) -> Size:
        return as_size(value) if isinstance(value, int) else self.of(value)[0]

    def _dimension(self, value: ir.Value, axis: int) -> Size:
        return self.of(value)[axis]

    def at_call(self, call: ir.Operation, sizes: Sequence[Size]) -> list[Size]:
        """Sizes that are made of a callee's inputs, for the operands of `call`."""

        def operand(argument: int, dimension: int) -> Size:
            return self.of(call.operands[argument])[max(dimension, 0)]

        return instantiate(sizes, operand, self._serials)

    def when_reached(self, site: ir.Operation, size: Size) -> Size:
        """`size`, but zero for the shapes that lead past `site`."""
        for inner in (site, *ancestors(site)):
            outer = inner.parent
            if outer is not None and outer.name == "scf.if":
                condition = self.number(outer.operands[0])
                if condition.exact:
                    ways = (size, as_size(0))
                    is_then = inner.block == outer.regions[0].blocks[0]
                    size = select(condition, *(ways if is_then else reversed(ways)))
        return size

    def _unknown(self, type: ir.Type) -> Facts:
        if is_ranked(type):
            return tuple(as_size(n) if n >= 0 else data(next(self._serials), 0) for n in type.shape)
        width = width_of(type)
        if width is None:
            return ()
        return (data(next(self._serials), 0, 1) if width == 1 else data(next(self._serials)),)

    def _set(self, value: ir.Value, facts: Sequence[Size] | None) -> None:
        type = value.type
        if not facts:
            self._facts.pop(value, None)
        elif is_ranked(type):
            sizes = zip(type.shape, facts, strict=True)
            self._facts[value] = tuple(as_size(n) if n >= 0 else size for n, size in sizes)
        else:
            self._facts[value] = tuple(facts)

    def _set_all(self, values: Sequence[ir.Value], facts: Sequence[Facts]) -> None:
        for value, known in zip(values, facts, strict=False):
            self._set(value, known)

    def _one_of(self, options: Sequence[Facts], condition: Size | None = None) -> Facts:
        columns = zip(*options, strict=True)
        if condition is not None and condition.exact and len(options) == 2:
            return tuple(select(condition, *column) for column in columns)
        return tuple(between(next(self._serials), minimum(*c), maximum(*c)) for c in columns)

    def _region(self, region: ir.Region) -> list[Facts]:
        """Analyze a region, and return the facts of the values that it leaves with."""
        blocks = control.ordered_blocks(region)
        position = {block: number for number, block in enumerate(blocks)}
        ends = [terminator(block) for block in blocks]
        headers = {
            target
            for number, end in enumerate(ends)
            for target in end.successors
            if position[target] <= number
        }
        incoming: dict[ir.Value, list[Facts]] = {}
        exits = []
        for block, end in zip(blocks, ends, strict=True):
            for argument in block.arguments:
                if argument in incoming and block not in headers:
                    self._set(argument, self._one_of(incoming[argument]))
            for op in block.operations:
                self._visit(op.operation)
            if end.name in control.JUMPS:
                for value, argument in control.handed_over(end):
                    incoming.setdefault(argument, []).append(self.of(value))
            elif not len(end.successors):
                exits.append([self.of(operand) for operand in end.operands])
        return [self._one_of(options) for options in zip(*exits, strict=False)]

    def _visit(self, op: ir.Operation) -> None:
        results, name = list(op.results), op.name
        if op not in self._opened and not any(is_variable(result.type) for result in results):
            return
        if name in ("scf.for", "scf.while"):
            self._loop(op)
        elif name in control.BRANCHES | control.SCOPES:
            ways = [self._region(region) for region in op.regions if len(region.blocks)]
            condition = self.number(op.operands[0]) if name == "scf.if" else None
            self._set_all(results, [self._one_of(x, condition) for x in zip(*ways, strict=False)])
        elif name in control.PARALLEL_LOOPS | control.LOOPS:
            self._counters(op)
            self._region(op.regions[0])
        elif name == "func.call":
            summary = self._results.get(callee_name(op), [])
            sizes = iter(self.at_call(op, [size for facts in summary for size in facts]))
            self._set_all(results, [tuple(next(sizes) for _ in facts) for facts in summary])
        elif name == "arith.select" and width_of(op.operands[0].type) == 1:
            flag, *options = map(self.of, op.operands)
            self._set(results[0], self._one_of(options, flag[0]))
        elif name in ("memref.dim", "tensor.dim"):
            dimensions, axis = self.of(op.operands[0]), self.number(op.operands[1]).constant
            known = axis is not None and axis >= 0 and dimensions[axis : axis + 1]
            self._set(results[0], known or None)
        elif name == "memref.extract_strided_metadata":
            self._set_all(results[2:], [(size,) for size in self.of(op.operands[0])])
        elif len(results) == 1 and is_ranked(results[0].type):
            self._set(results[0], result_shape(results[0], self._dimension, self.number))
        elif len(results) == 1 and name.startswith(("arith.", "index.", "affine.")):
            size = result_of(op, self.number)
            self._set(results[0], None if size is None else (size,))

    def _counters(self, loop: ir.Operation) -> None:
        """Give the induction variables of a loop their ranges."""
        arguments, (lows, highs) = loop.regions[0].blocks[0].arguments, self._bounds(loop)
        if "unsignedCmp" not in loop.attributes:
            for counter, low, high in zip(arguments, lows, highs, strict=False):
                self._set(counter, (between(next(self._serials), low, high - 1),))

    def _bounds(self, loop: ir.Operation) -> tuple[list[Size], list[Size]]:
        view = loop.opview
        if loop.name == "affine.for":
            low = maximum(*self._affine_bound(view.lowerBoundMap, view.lowerBoundOperands))
            high = minimum(*self._affine_bound(view.upperBoundMap, view.upperBoundOperands))
            return [low], [high]
        if loop.name == "scf.for":
            lows, highs = [view.lowerBound], [view.upperBound]
        elif loop.name == "scf.parallel":
            lows, highs = view.lowerBound, view.upperBound
        else:
            lows = with_values(view.staticLowerBound, view.dynamicLowerBound)
            highs = with_values(view.staticUpperBound, view.dynamicUpperBound)
        return list(map(self.number, lows)), list(map(self.number, highs))

    def _affine_bound(self, map: ir.AffineMapAttr, operands: Sequence[ir.Value]) -> list[Size]:
        return affine_results(map.value, [self.number(operand) for operand in operands])

    def _loop(self, loop: ir.Operation) -> None:
        """Assume that carried facts stay as they start, and drop the assumptions that fail."""
        arguments = control.received(loop.regions[0].blocks[0])
        initial = [self.of(value) for value, _ in control.handed_over(loop)]
        if loop.name == "scf.for":
            self._counters(loop)
        assumed = [list(facts) for facts in initial]
        changing: list[tuple[int, int]] = []
        while True:
            following = self._iteration(loop, assumed)
            failed = [
                (value, axis)
                for value, facts in enumerate(assumed)
                for axis, size in enumerate(facts)
                if following[value][axis] is not size and (value, axis) not in changing
            ]
            if not failed:
                break
            changing += failed
            for value, axis in failed:
                assumed[value][axis] = self._unknown(arguments[value].type)[axis]
        if loop.name == "scf.while":
            return

        # What grows by the same amount in every iteration follows from the trip count.
        low, high, step = map(self.number, list(loop.operands)[:3])
        trips = maximum(ceil_quotient(high - low, step), 0)
        done = between(next(self._serials), as_size(0), trips - 1)
        final = [list(facts) for facts in assumed]
        for value, axis in changing:
            growth = following[value][axis] - assumed[value][axis]
            if growth.exact and "unsignedCmp" not in loop.attributes:
                assumed[value][axis] = initial[value][axis] + growth * done
                final[value][axis] = initial[value][axis] + growth * trips
            else:
                final[value][axis] = self._unknown(arguments[value].type)[axis]
        if changing:
            self._iteration(loop, assumed)
        self._set_all(list(loop.results), [tuple(facts) for facts in final])

    def _iteration(self, loop: ir.Operation, carried: list[list[Size]]) -> list[Facts]:
        arguments = control.received(loop.regions[0].blocks[0])
        self._set_all(arguments, [tuple(facts) for facts in carried])
        passed = self._region(loop.regions[0])
        if loop.name == "scf.for":
            return passed
        self._set_all(list(loop.results), passed[1:])
        self._set_all(list(loop.regions[1].blocks[0].arguments), passed[1:])
        return self._region(loop.regions[1])
