"""Steps that add one `linalg` op to a program. Each returns the op's results."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from random_programs.bodies import Body, Index, Scalar, binary_ops, comparisons
from random_programs.program import FLOATS, INTEGERS, Program, Size, Tensor, held, require, typed

Widen = Callable[[Body, Scalar], Scalar]
_WIDER = {"f16": "f32", "bf16": "f32", "i8": "i32", "i16": "i32"}


def _start(program: Program, least_rank: int = 0) -> tuple[Body, list[Size]]:
    """A body whose loops are the dimensions of its first input, and the loops' sizes."""
    x = program.operand(least_rank)
    access = program.sometimes_shuffled(range(x.rank))
    by_axis = program.sizes(x)
    sizes = [by_axis[access.index(loop)] for loop in range(x.rank)]
    if program.chance(0.15):  # a loop that only the output has
        sizes.append(Size(program.any_size()))
    body = Body(program, [size.number for size in sizes])
    body.read(x, access)
    return body, sizes


def _more_inputs(body: Body, count: int, usable: Sequence[int]) -> None:
    """Inputs that are transposed, broadcast or reversed."""
    program = body.program
    for _ in range(count):
        element = body.inputs[0].element if program.chance(0.8) else program.any_type()
        loops = program.sometimes_shuffled([loop for loop in usable if program.chance(0.75)])
        shape = [body.loops[loop] for loop in loops]
        access: list[Index] = list(loops)
        if program.chance(0.2):
            at = program.pick(range(len(loops) + 1))
            shape.insert(at, 1)
            access.insert(at, None)
        elif loops and shape[0] and program.chance(0.1):
            access[0] = _reversed(loops[0], shape[0] - 1)
        body.read(program.shaped(shape, element), access)


def _reversed(loop: int, last: int) -> Index:
    return f"{last} - d{loop}", lambda *loops: last - loops[loop]


def elementwise(program: Program) -> list[Tensor]:
    body, sizes = _start(program)
    loops = range(len(sizes))
    _more_inputs(body, program.pick([0, 1, 1, 2]), loops)
    values, arrays = [], []
    for _ in range(program.pick([1, 1, 1, 2])):
        element = body.inputs[0].element if program.chance(0.7) else program.any_type()
        value = body.expression(element, program.pick([0, 1, 2, 3]))
        access = program.sometimes_shuffled(loops)
        body.write(program.empty([sizes[loop] for loop in access], element), access)
        values.append(value.name)
        arrays.append(body.full(value).transpose(access))
    return body.finish(values, arrays)


def require_exact_sum(terms: np.ndarray, axes: tuple[int, ...], element: str) -> None:
    """Every partial sum, in any order, is a small multiple of a quarter."""
    finite = np.where(np.isfinite(terms), np.abs(terms), 0)
    scale = 1 if np.all(finite % 1 == 0) else 4
    require(finite * scale % 1 == 0)
    require((finite.sum(axes) + 4) * scale <= 2.0 ** FLOATS[element])


class _Reduction:
    """Adds the results of a generic that keeps the loops `kept`, in that order."""

    def __init__(self, body: Body, sizes: Sequence[Size], kept: Sequence[int]) -> None:
        self.body, self.program, self.kept = body, body.program, list(kept)
        self.axes = tuple(loop for loop in range(len(sizes)) if loop not in kept)
        self.access: list[Index] = list(kept)
        self.sizes = [sizes[loop] for loop in kept]
        if self.program.chance(0.2):
            self.access.append(None)
            self.sizes.append(Size(1))
        self.yielded: list[str] = []
        self.arrays: list[np.ndarray] = []

    def rows(self, x: Scalar) -> np.ndarray:
        """The values in the shape of an init, with the reduced loops as one first axis."""
        array = self.body.full(x).transpose([*self.axes, *self.kept])
        count = int(np.prod([self.body.loops[loop] for loop in self.axes]))
        return array.reshape(count, *(size.number for size in self.sizes))

    def init(self, element: str, usual: Any) -> tuple[Tensor, str]:
        program = self.program
        if program.chance(0.75):
            tensor = program.filled(self.sizes, element, usual)
        else:
            tensor = program.source(program.data([s.number for s in self.sizes], element), element)
        return tensor, self.body.write(tensor, self.access)

    def fold(self, name: str, x: Scalar) -> None:
        element, rows = x.element, self.rows(x)
        if name == "addf":
            require_exact_sum(rows, (0,), element)
        infinity = {"ma": -np.inf, "mi": np.inf}.get(name[:2], 0) if element in FLOATS else 0
        init, running = self.init(element, infinity or int(name in ("muli", "andi")))
        pair = ", ".join(self.program.shuffled([x.name, running]))
        self.yielded.append(self.body.emit(f"arith.{name} {pair} : {element}"))
        total = np.concatenate([init.array[None], rows])
        while len(total) > 1:  # All these ops are associative and commutative.
            half = len(total) // 2
            paired = held(binary_ops(element)[name](total[:half], total[half : 2 * half]), element)
            total = np.concatenate([paired, total[2 * half :]])
        self.arrays.append(total[0])

    def any_fold(self, x: Scalar) -> None:
        names = [name for name in binary_ops(x.element) if name not in ("subi", "subf", "mulf")]
        self.fold(self.program.pick(names + names[:1] * 3), x)

    def position(self, x: Scalar) -> None:
        """The best value and where it is, by one of the many comparisons that look alike."""
        program, body, element = self.program, self.body, x.element
        require(len(self.axes) == 1)
        text, order = program.pick(list(comparisons(element).items()))
        is_maximum = text[-2] == "g"
        start = (-np.inf if is_maximum else np.inf) if element in FLOATS else 0
        (best, best_name), index_type = self.init(element, start), program.pick(["i32", "i64"])
        where, where_name = self.init(index_type, 0)
        here = body.index(self.axes[0], index_type)
        wins = body.emit(f"arith.{text}, {x.name}, {best_name} : {element}")
        extremes = [n for n in binary_ops(element) if n.startswith("max" if is_maximum else "min")]
        update = program.pick([None, None, *extremes])
        operands = f"{x.name}, {best_name} : {element}"
        self.yielded += [
            body.emit(
                f"arith.{update} {operands}" if update else f"arith.select {wins}, {operands}"
            ),
            body.emit(f"arith.select {wins}, {here.name}, {where_name} : {index_type}"),
        ]
        value, index = best.array, where.array
        for step, row in enumerate(self.rows(x)):
            row = np.asarray(row)
            won = order(row, value)
            chosen = (
                binary_ops(element)[update](row, value) if update else np.where(won, row, value)
            )
            value, index = held(chosen, element), np.where(won, step, index)
        self.arrays += [value, index]

    def running_total(self, x: Scalar) -> None:
        """A sum, and a second result that reads each of its partial sums."""
        element, body = x.element, self.body
        require(element in INTEGERS)
        (total, total_name), (peak, peak_name) = self.init(element, 0), self.init(element, 0)
        following = body.emit(f"arith.addi {total_name}, {x.name} : {element}")
        self.yielded += [following, body.emit(f"arith.maxsi {peak_name}, {following} : {element}")]
        sums = np.cumsum(np.concatenate([total.array[None], self.rows(x)]), 0, total.array.dtype)
        self.arrays += [sums[-1], np.concatenate([peak.array[None], sums[1:]]).max(0)]

    def finish(self) -> list[Tensor]:
        return self.body.finish(self.yielded, self.arrays)


def reduction(program: Program, least_results: int = 1) -> list[Tensor]:
    body, sizes = _start(program, least_rank=1)
    own = range(body.operands[0][0].rank)
    reduced = program.shuffled(own)[: program.pick([1, 1, 1, 2, 3])]
    kept = program.sometimes_shuffled([loop for loop in range(len(sizes)) if loop not in reduced])
    _more_inputs(body, program.pick([0, 0, 0, 1]), range(len(sizes)))
    results = _Reduction(body, sizes, kept)
    while len(results.yielded) < least_results or program.chance(0.2):
        x = body.inputs[0]
        if program.chance(0.35):
            x = body.expression(x.element if program.chance(0.7) else program.any_type(), 1)
        program.pick([results.any_fold] * 3 + [results.position] * 2 + [results.running_total])(x)
    return results.finish()


def _multiply_and_add(results: _Reduction, widen: Widen | None = None) -> list[Tensor]:
    body = results.body
    a, b = body.inputs
    if widen:
        a, b = widen(body, a), widen(body, b)
    elif a.element in _WIDER and body.program.chance(0.6):
        a, b = body.convert(a, _WIDER[a.element]), body.convert(b, _WIDER[a.element])
    times, plus = ("mulf", "addf") if a.element in FLOATS else ("muli", "addi")
    if a.element == "i1":
        times, plus = "andi", "ori"
    results.fold(plus, body.binary(times, a, b))
    return results.finish()


def contraction(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    return product(program, x, lambda shape: program.shaped(shape, x.element, constant_share=0.5))


def product(
    program: Program, x: Tensor, right: Callable[[list[int]], Tensor], widen: Widen | None = None
) -> list[Tensor]:
    """Each dimension of `x` is a batch, a row or a depth. Columns are new."""
    sizes, roles = program.sizes(x), [program.pick("bmmk") for _ in range(x.rank)]
    roles[-1 if program.chance(0.7) else program.pick(range(x.rank))] = "k"
    roles += ["n"] * program.pick([0, 1, 1, 1, 1, 2])
    numbers = [*x.array.shape, *(program.any_size() for _ in roles[x.rank :])]
    access = program.sometimes_shuffled([loop for loop, role in enumerate(roles) if role != "m"])
    y = right([numbers[loop] for loop in access])
    of_y = program.sizes(y)
    sizes += [of_y[access.index(loop)] for loop in range(x.rank, len(roles))]
    body = Body(program, numbers)
    for tensor, loops in program.sometimes_shuffled([(x, list(range(x.rank))), (y, access)]):
        body.read(tensor, loops)
    kept = program.sometimes_shuffled([loop for loop, role in enumerate(roles) if role != "k"])
    return _multiply_and_add(_Reduction(body, sizes, kept), widen)


def _slide(loop: int, stride: int, tap: int, dilation: int) -> Index:
    text = f"d{loop} * {stride} + d{tap} * {dilation}"
    return text, lambda *loops: loops[loop] * stride + loops[tap] * dilation


def window(program: Program) -> list[Tensor]:
    """A convolution, a depthwise convolution or a pooling, in any layout."""
    x = program.operand(least_rank=2)
    sizes, kind = program.sizes(x), program.pick(["convolution"] * 2 + ["depthwise", "pooling"])
    channel, *others = program.shuffled(range(x.rank))
    access: list[Index] = list(range(x.rank))
    taps = []
    for axis in sorted(others[: program.pick([1, 2, 2])]):
        width, stride, dilation = (program.pick(c) for c in ([1, 2, 3, 3], [1, 1, 2], [1, 1, 1, 2]))
        require(sizes[axis].number > (width - 1) * dilation)
        sizes[axis] = program.scaled(sizes[axis], stride - 1 - (width - 1) * dilation, stride)
        taps.append(len(sizes))
        access[axis] = _slide(axis, stride, len(sizes), dilation)
        sizes.append(Size(width))
    kept, filter_loops = list(range(x.rank)), taps if kind == "pooling" else [channel, *taps]
    if kind == "convolution":
        kept[channel] = len(sizes)
        filter_loops = [len(sizes), *filter_loops]
        sizes.append(Size(program.any_size()))
    body, filter_loops = (
        Body(program, [s.number for s in sizes]),
        program.sometimes_shuffled(filter_loops),
    )
    element = body.read(x, access)
    shape = [body.loops[loop] for loop in filter_loops]
    body.read(program.shaped(shape, x.element, constant_share=0.6), filter_loops)
    results = _Reduction(body, sizes, kept)
    if kind != "pooling":
        return _multiply_and_add(results)
    results.any_fold(element)
    return results.finish()


def gather(program: Program) -> list[Tensor]:
    table = program.operand(least_rank=1)
    axis, sizes = program.pick(range(table.rank)), program.sizes(table)
    require(sizes[axis].number)
    index_type = program.pick(["i32", "i64"])
    rows = held(program.random.integers(0, sizes[axis].number, program.any_size()), index_type)
    indices = program.source(rows, index_type)
    (sizes[axis],) = program.sizes(indices)
    body = Body(program, [size.number for size in sizes])
    position = [body.emit(f"linalg.index {loop} : index") for loop in range(table.rank)]
    position[axis] = body.emit(
        f"arith.index_cast {body.read(indices, [axis]).name} : {index_type} to index"
    )
    element = body.emit(f"tensor.extract {table.name}[{', '.join(position)}] : {table.type}")
    body.write(program.empty(sizes, table.element), range(table.rank))
    return body.finish([element], [table.array.take(rows, axis)])


def approximate(program: Program) -> Tensor:
    """A softmax or a transcendental function, whose result no later step reads."""
    x = program.operand(least_rank=1)
    require(x.element in FLOATS and x.array.size)
    out, axis = program.empty(program.sizes(x), x.element), program.pick(range(x.rank))
    powers = np.exp(x.array - x.array.max(axis, keepdims=True))
    name, array = program.pick(
        [
            (f"softmax dimension({axis})", powers / powers.sum(axis, keepdims=True)),
            ("tanh", np.tanh(x.array)),
            ("sqrt", np.sqrt(x.array)),
        ]
    )
    result = program.emit(f"linalg.{name} ins({typed(x)}) outs({typed(out)}) -> {out.type}")
    return Tensor(result, x.element, array, out.dynamic)
