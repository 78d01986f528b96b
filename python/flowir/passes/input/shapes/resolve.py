"""One walk in program order that guards shapes and uses what the guards establish."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import tensor

from flowir.ir import Pass, build, defining_op, erase, has_uses, walk
from flowir.ir.generics import Generic
from flowir.ir.reshapes import finest_grouping, regrouped
from flowir.ir.slices import before_reshapes, tensor_type
from flowir.ir.tensor_ops import Operand, cast, empty, index_cast, with_inputs
from flowir.passes.input.checks import MOST_ELEMENTS, WITH_SCALAR_BODY
from flowir.passes.input.shapes.guards import Guards
from flowir.passes.input.shapes.integers import Integers
from flowir.passes.input.shapes.sizes import Sizes, is_size
from flowir.symbolic.facts import scoped
from flowir.symbolic.polynomial import Size, product

_WITH_SIZE_OPERANDS = (
    *("tensor.empty", "tensor.expand_shape", "tensor.extract_slice", "tensor.insert_slice"),
    "tensor.pad",
)


@dataclass(frozen=True)
class ResolveShapes(Pass, flag="input-resolve-shapes", needs="generics"):
    """Guard dynamic shapes and indices, and give equal sizes one value.

    Sizes are followed as polynomials in the arguments' dimensions. Where an op needs two sizes to
    agree, or an index to be in range, and that is not certain yet, a `cf.assert` goes before it.
    What is then certain simplifies the rest:

    * `tensor.dim` becomes arithmetic on the earliest sizes that determine it;
    * comparisons, selects and asserts whose outcome is known go away;
    * `tensor.reshape` becomes `tensor.collapse_shape` and `tensor.expand_shape`;
    * a `tensor.extract` at a generic's own loop indices becomes an input of that generic;
    * an init that a generic overwrites becomes a `tensor.empty`.
    """

    guard: bool = field(
        default=True, metadata={"help": "add asserts; turn off only where an earlier run did"}
    )

    def run(self, op: ir.Operation) -> None:
        for function in walk(op, "func.func"):
            if self.guard or walk(function, "tensor.dim"):
                resolver = _Resolver(self.guard)
                resolver.region(function.regions[0])
                resolver.erase_replaced()


class _Resolver:
    def __init__(self, guard: bool) -> None:
        self.sizes = Sizes()
        self.facts = self.sizes.facts
        self.integers = Integers(self.sizes)
        self.guards = Guards(self.sizes, emit=guard)
        self.replaced: list[ir.Operation] = []
        self.in_kernel = False
        """Kernels check their own indices, and need not run their asserts in order."""

    def erase_replaced(self) -> None:
        for op in reversed(self.replaced):
            if not any(map(has_uses, op.results)):
                erase(op)

    def replace(self, op: ir.Operation, values: Sequence[ir.Value]) -> None:
        for result, value in zip(op.results, values, strict=True):
            if result != value:
                result.replace_all_uses_with(value)
        self.replaced.append(op)

    @contextmanager
    def scope(self, in_kernel: bool = False) -> Iterator[None]:
        outside, self.in_kernel = self.in_kernel, self.in_kernel or in_kernel
        with self.sizes.scope(), scoped(self.integers.asserted, self.guards.emitted):
            yield
        self.in_kernel = outside

    def region(self, region: ir.Region) -> None:
        # Only the entry block is sure to have run before another one.
        for number, block in enumerate(region.blocks):
            if number == 0:
                self.block(block)
            else:
                with self.scope():
                    self.block(block)

    def block(self, block: ir.Block) -> None:
        ops = [op.operation for op in block.operations]
        for argument in block.arguments:
            self.sizes.shape(argument)  # The earliest symbols are the ones that stay.
        for op in ops:
            with ir.InsertionPoint(op), op.location:
                self.visit(op)

    def visit(self, op: ir.Operation) -> None:
        name = op.name
        if name.startswith("arith."):
            if (simpler := self.integers.visit(op)) is not None:
                self.replace(op, [simpler])
        elif name == "cf.assert":
            if self.integers.decide(op.operands[0]):
                self.replaced.append(op)
            elif not self.in_kernel:
                self.integers.assume(op.operands[0])
        elif name == "linalg.generic":
            self.generic(Generic(op))
        elif name == "tensor.reshape" and not self.in_kernel:
            self.reshape(op)
        else:
            if not self.in_kernel:
                self.guards.other(op)
            self.sizes.infer_shapes(op)
            self.simplify(op)
            for region in op.regions:
                with self.scope(name in WITH_SCALAR_BODY or name == "gpu.launch"):
                    if name == "scf.for" and "unsignedCmp" not in op.attributes:
                        self.counter(region.blocks[0].arguments[0], *op.operands[:2])
                    self.region(region)

    def simplify(self, op: ir.Operation) -> None:
        name, operands, sizes = op.name, list(op.operands), self.sizes
        if name == "tensor.dim":
            shape, axis = sizes.shape(operands[0]), sizes.of(operands[1])
            if isinstance(axis, int) and 0 <= axis < len(shape):
                self.replace(op, [sizes.value(shape[axis])])
        elif name == "tensor.extract" and len(operands) <= 2 and is_size(op.result):
            position = sizes.of(operands[1]) if operands[1:] else 0
            elements = sizes.elements(operands[0]) or []
            if isinstance(position, int) and 0 <= position < len(elements):
                sizes.define(op.result, elements[position])
        elif name in _WITH_SIZE_OPERANDS:
            for number, operand in enumerate(operands):
                if is_size(operand):
                    op.operands[number] = sizes.value(sizes.of(operand))
        if name in ("tensor.expand_shape", "tensor.collapse_shape"):
            # Upstream cannot merge two reshapes that have several dynamic sizes.
            source, shape = before_reshapes(op.result), sizes.shape(op.result)
            if source != operands[0] and product(sizes.shape(source)) == product(shape):
                if not op.result.type.has_static_shape and not self.in_kernel:
                    self.regroup(op, source, shape)

    def counter(self, value: ir.Value, start: ir.Value, stop: ir.Value) -> None:
        if is_size(value):
            low, high = self.sizes.of(start), self.sizes.of(stop)
            self.facts.learn_at_most(low, self.sizes.of(value))
            self.facts.learn_at_most(self.sizes.of(value), high, gap=1)

    def reshape(self, op: ir.Operation) -> None:
        source, extents = before_reshapes(op.operands[0]), op.operands[1]
        target = self.sizes.elements(extents) or []
        if len(target) != op.result.type.rank:
            positions = [[build.index(axis)] for axis in range(op.result.type.rank)]
            read = [tensor.extract(extents, position) for position in positions]
            target = [self.sizes.of(index_cast(size, ir.IndexType.get())) for size in read]
        self.guards.has_type(op, target)
        self.guards.allocatable(target)
        message = "tensor.reshape would change the number of elements"
        self.guards.equal(product(self.sizes.shape(source)), product(target), message)

        pairs = zip(op.result.type.shape, map(self.facts.normal, target), strict=True)
        self.regroup(op, source, [static if static >= 0 else size for static, size in pairs])

    def regroup(self, op: ir.Operation, source: ir.Value, target: Sequence[Size]) -> None:
        """Replace `op` by `source` in the shape `target`."""
        shape, element = self.sizes.shape(source), source.type.element_type
        counts = product(shape), product(target)
        # Where the guards are sure to fail, any valid IR will do.
        is_negative = any(isinstance(size, int) and size < 0 for size in (*shape, *target))
        differs = counts[0] != counts[1] and isinstance(counts[0] - counts[1], int)
        if is_negative or differs or 0 in counts:
            result = empty([self.sizes.value(size) for size in target], element)
        else:
            source = cast(source, tensor_type(shape, element))
            mixed = [self.sizes.mixed(size) for size in target]
            result = regrouped(source, mixed, finest_grouping(shape, target))
        result = cast(result, op.result.type)
        if result != source:
            self.sizes.define_shape(result, target)
        self.replace(op, [result])

    def generic(self, generic: Generic) -> None:
        loops = self.guards.generic(generic)
        op = generic.op
        if not len(op.results):
            return
        for number in range(generic.input_count, len(generic.operands)):
            self.forget_init(generic, number)
        self.sizes.infer_shapes(op)
        if not any(is_size(r) for inner in generic.block for r in inner.results):
            if not walk(op, "tensor.extract"):
                return
        with self.scope(in_kernel=True):
            counters = self.loop_counters(generic, loops)
            self.block(generic.block)
            reads = [self.as_input(inner, counters, loops) for inner in generic.body]
        added = [(read, inner.result) for read, inner in zip(reads, generic.body) if read]
        if added:
            generic = Generic(op)
            inputs = zip(zip(generic.inputs, generic.maps), generic.arguments)
            larger = with_inputs(generic, [*inputs, *added])
            self.sizes.infer_shapes(larger)
            self.replaced += [element.owner.operation for _, element in added]
            self.replace(op, list(larger.results))

    def forget_init(self, generic: Generic, number: int) -> None:
        init = generic.operands[number]
        source = defining_op(init)
        # A slice or a block argument says where the result is to go in place.
        if source is not None and source.name not in ("tensor.empty", "tensor.extract_slice"):
            if generic.overwrites(number):
                shape = self.sizes.shape(init)
                pairs = zip(shape, init.type.shape, strict=True)
                dynamic = [self.sizes.value(size) for size, static in pairs if static < 0]
                fresh = ir.Operation.create("tensor.empty", [init.type], dynamic).result
                self.sizes.define_shape(fresh, shape)
                generic.op.operands[number] = fresh

    def loop_counters(self, generic: Generic, loops: list[Size]) -> dict[Size, int]:
        """Give each loop that `linalg.index` reads a symbol. Returns the loops by symbol."""
        symbols: dict[int, Size] = {}
        for inner in generic.body:
            if inner.name == "linalg.index":
                loop = inner.attributes["dim"].value
                if loop not in symbols:
                    symbols[loop] = self.sizes.new_symbol(inner.result, (0, MOST_ELEMENTS))
                    self.facts.learn_at_most(symbols[loop], loops[loop], gap=1)
                self.sizes.define(inner.result, symbols[loop])
        return {symbol: loop for loop, symbol in symbols.items()}

    def as_input(
        self, op: ir.Operation, counters: dict[Size, int], loops: list[Size]
    ) -> Operand | None:
        """The operand that a `tensor.extract` in a generic's body amounts to, if any."""
        if op.name != "tensor.extract":
            return None
        source, *indices = op.operands
        if (maker := defining_op(source)) is not None and maker.block == op.block:
            return None
        shape = self.sizes.shape(source)
        access: list[int | None] = []
        for axis, (index, size) in enumerate(zip(map(self.sizes.of, indices), shape, strict=True)):
            if index in counters and loops[counters[index]] == size:
                access.append(counters[index])
            elif size == 1 and self.facts.range(index) == (0, 0):
                access.append(axis if len(shape) == len(loops) and loops[axis] == 1 else None)
            else:
                return None
        return source, tuple(access)
