"""Steps that reshape, cut, join, scan, sort or scatter. Each returns the op's results."""

from collections.abc import Sequence

import numpy as np

from random_programs.bodies import binary_ops
from random_programs.program import FLOATS, Program, Size, Tensor, held, require, typed
from random_programs.structured import require_exact_sum


def _like(x: Tensor, array: np.ndarray, dynamic: Sequence[bool]) -> Tensor:
    """Stands for the type of a result."""
    return Tensor("", x.element, array, tuple(dynamic))


def _list(items: Sequence[object]) -> str:
    return f"[{', '.join(map(str, items))}]"


def _pair_at(axis: int, rank: int) -> list[list[int]]:
    return [[n] if n != axis else [n, n + 1] for n in range(rank) if n != axis + 1]


def collapse(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=2)
    return [collapsed(program, x, program.pick(range(x.rank - 1)))]


def collapsed(program: Program, x: Tensor, axis: int) -> Tensor:
    groups = _pair_at(axis, x.rank)
    array = x.array.reshape([np.prod([x.array.shape[n] for n in group]) for group in groups])
    out = _like(x, array, [any(x.dynamic[n] for n in group) for group in groups])
    text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into {out.type}"
    return program.define(text, [out], [array])[0]


def expand(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    require(x.rank < 5)
    axis, sizes = program.pick(range(x.rank)), program.sizes(x)
    factor = program.pick([n for n in (1, 2, 3, 4, 8) if sizes[axis].number % n == 0])
    sizes[axis : axis + 1] = program.shuffled(
        [program.scaled(sizes[axis], 0, factor), Size(factor)]
    )
    array = x.array.reshape([size.number for size in sizes])
    out = _like(x, array, [size.name is not None for size in sizes])
    shape = f"{_pair_at(axis, out.rank)} output_shape {_list(sizes)}"
    return program.define(
        f"tensor.expand_shape {x.name} {shape} : {x.type} into {out.type}", [out], [array]
    )


def reshape(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=2)
    sizes = program.shuffled(program.sizes(x))
    names = ", ".join(size.name or program.scalar(size.number, "index") for size in sizes)
    shape = program.emit(f"tensor.from_elements {names} : tensor<{x.rank}xindex>")
    array = x.array.reshape([size.number for size in sizes])
    out = _like(x, array, [size.name is not None for size in sizes])
    text = f"tensor.reshape {x.name}({shape}) : ({x.type}, tensor<{x.rank}xindex>) -> {out.type}"
    return program.define(text, [out], [array])


def _any_slice(program: Program, x: Tensor) -> tuple[str, tuple[slice, ...], list[Size]]:
    offsets = [program.pick([0, 0, 1, 2]) if size > 2 else 0 for size in x.array.shape]
    strides = [program.pick([1, 1, 1, 2, 3]) for _ in offsets]
    require(x.array.size)
    columns = list(zip(program.sizes(x), offsets, strides, strict=True))
    sizes = [program.scaled(size, stride - 1 - at, stride) for size, at, stride in columns]
    slices = tuple(slice(at, None, stride) for _, at, stride in columns)
    return f"{offsets} {_list(sizes)} {strides}", slices, sizes


def extract_slice(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    where, slices, sizes = _any_slice(program, x)
    out = _like(x, x.array[slices], [size.name is not None for size in sizes])
    text = f"tensor.extract_slice {x.name}{where} : {x.type} to {out.type}"
    return program.define(text, [out], [out.array])


def insert_slice(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    where, slices, sizes = _any_slice(program, x)
    array = x.array.copy()
    source = program.shaped(array[slices].shape, x.element)
    array[slices] = source.array
    type = _like(x, source.array, [size.name is not None for size in sizes]).type
    part = program.emit(f"tensor.cast {source.name} : {source.type} to {type}")
    text = f"tensor.insert_slice {part} into {x.name}{where} : {type} into {x.type}"
    return program.define(text, [x], [array])


def pad(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    low, high = ([program.pick([0, 0, 1, 3]) for _ in range(x.rank)] for _ in range(2))
    number = program.pick([0, 1])
    array = np.pad(x.array, list(zip(low, high, strict=True)), constant_values=number)
    require(array.size <= program.most_elements)
    out, value = _like(x, array, x.dynamic), program.scalar(number, x.element)
    arguments = ", ".join(f"{program.name()}: index" for _ in low)
    region = f"{{\n  ^bb0({arguments}):\n    tensor.yield {value} : {x.element}\n  }}"
    text = f"tensor.pad {x.name} low{low} high{high} {region} : {x.type} to {out.type}"
    return program.define(text, [out], [array])


def concat(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    axis, shape = program.pick(range(x.rank)), list(x.array.shape)
    shape[axis] = program.pick([shape[axis], program.any_size()])
    a, b = program.shuffled([x, program.shaped(shape, x.element)])
    array = np.concatenate([a.array, b.array], axis)
    dynamic = [p and q for p, q in zip(a.dynamic, b.dynamic, strict=True)]
    dynamic[axis] = a.dynamic[axis] or b.dynamic[axis]
    out = _like(x, array, dynamic)
    text = f"tensor.concat dim({axis}) {a.name}, {b.name} : ({a.type}, {b.type}) -> {out.type}"
    return program.define(text, [out], [array])


def _region(program: Program, element: str, op: str, yielded: str, swap: bool = False) -> str:
    a, b, result = (program.name() for _ in range(3))
    pair = f"{b}, {a}" if swap else f"{a}, {b}"
    return (
        f"{{\n  ^bb0({a}: {element}, {b}: {element}):\n    {result} = {op} {pair} : {element}\n"
        f"    linalg_ext.yield {result} : {yielded}\n  }}"
    )


def _combiner(program: Program, *terms: Tensor) -> tuple[str, np.ufunc]:
    """An op that is exact on these values. A difference also shows their order."""
    element = terms[0].element
    ops = {name: f for name, f in binary_ops(element).items() if isinstance(f, np.ufunc)}
    name = program.pick([name for name in ops if name != "mulf"] + list(ops)[:1] * 3)
    if name in ("addf", "subf"):
        require_exact_sum(np.concatenate([t.array.ravel() for t in terms]), (0,), element)
    return f"arith.{name}", ops[name]


def scan(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    axis, sizes, (op, function) = (
        program.pick(range(x.rank)),
        program.sizes(x),
        _combiner(program, x),
    )
    out = program.empty(sizes, x.element)
    start = program.filled(sizes[:axis] + sizes[axis + 1 :], x.element, program.pick([0, 1]))
    steps = np.concatenate([np.expand_dims(start.array, axis), x.array], axis)
    running = function.accumulate(steps, axis, steps.dtype)
    exclusive = program.chance(0.3)
    text = (
        f"linalg_ext.scan dimension({axis}) {'exclusive ' * exclusive}ins({typed(x)}) "
        f"outs({typed(out, start)}) {_region(program, x.element, op, x.element)} "
        f"-> {out.type}, {start.type}"
    )
    arrays = [np.delete(running, -1 if exclusive else 0, axis), running.take(-1, axis)]
    return program.define(text, [out, start], arrays)


def topk(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    require(x.element != "i1" and not np.isnan(x.array).any())
    axis, sizes = program.pick(range(x.rank)), program.sizes(x)
    sizes[axis] = program.pick([sizes[axis], Size(program.pick(range(sizes[axis].number + 1)))])
    values, indices = program.empty(sizes, x.element), program.empty(sizes, "i32")
    order = np.argsort(x.array, axis, kind="stable").take(range(sizes[axis].number), axis)
    op = f"arith.{'cmpf o' if x.element in FLOATS else 'cmpi s'}{program.pick(['lt', 'le'])},"
    text = (
        f"linalg_ext.topk dimension({axis}) ins({typed(x)}) outs({typed(values, indices)}) "
        f"{_region(program, x.element, op, 'i1')} -> {values.type}, {indices.type}"
    )
    return program.define(
        text, [values, indices], [np.take_along_axis(x.array, order, axis), order]
    )


def scatter(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    require(x.array.size)
    depth, count = program.pick(range(1, x.rank + 1)), program.any_size()
    rows = held(program.random.integers(0, x.array.shape[:depth], (count, depth)), "i32")
    indices, updates = (
        program.source(rows, "i32"),
        program.shaped([count, *x.array.shape[depth:]], x.element),
    )
    (op, function), array = _combiner(program, x, updates), x.array.copy()
    function.at(array, tuple(rows.T), updates.array)
    text = (
        f"linalg_ext.scatter dimension_map {list(range(depth))} ins({typed(updates, indices)}) "
        f"outs({typed(x)}) {_region(program, x.element, op, x.element, swap=True)} -> {x.type}"
    )
    return program.define(text, [x], [array])
