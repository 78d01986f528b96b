"""Steps on narrow integers: dot products, quantized weights, and tensors of four bits."""

import numpy as np

from random_programs import movement, structured
from random_programs.bodies import Body, Scalar
from random_programs.program import FLOATS, INTEGERS, Program, Tensor, held, require

_BITS = {"i2": 2, "i4": 4, "i8": 8, "i16": 16}


def _codes(program: Program, shape: list[int], element: str) -> Tensor:
    """Integers of the whole range. The ends are where a dot product saturates."""
    require(np.prod(shape) <= program.most_elements)
    half, random = 1 << (_BITS[element] - 1), program.random
    ends = random.choice([-half, -1, half - 1], shape)
    is_end = random.random(shape) < program.pick([0, 0.5])
    array = np.where(is_end, ends, random.integers(-half, half, shape))
    return program.source(held(array // program.pick([1, 1, 2]), element), element, 0.7)


def _widened(body: Body, x: Scalar, element: str) -> Scalar:
    """Read `x` as signed or as unsigned."""
    is_unsigned, array = body.program.chance(0.4), x.array.astype(np.int64)
    names = ("sitofp", "uitofp") if element in FLOATS else ("extsi", "extui")
    text = f"arith.{names[is_unsigned]} {x.name} : {x.element} to {element}"
    return body.op(text, element, array % (1 << _BITS[x.element]) if is_unsigned else array)


def _mapped(program: Program, x: Tensor, element: str, function, *others) -> Tensor:
    """`function(body, *scalars)` of each element. `others` are tensors with their accesses."""
    sizes, loops = program.sizes(x), list(range(x.rank))
    body = Body(program, x.array.shape)
    value = function(body, *(body.read(*each) for each in [(x, loops), *others]))
    body.write(program.empty(sizes, element), loops)
    return body.finish([value.name], [body.full(value)])[0]


def dot_product(program: Program) -> list[Tensor]:
    x = program.operand(least_rank=1)
    if x.element != "i8":
        x = _codes(program, list(x.array.shape), program.pick(["i8", "i8", "i16"]))
    element = program.pick(["i8", "i8", "i4", "i2", x.element])
    return structured.product(
        program,
        x,
        lambda shape: _codes(program, shape, element),
        lambda body, factor: _widened(body, factor, "i32"),
    )


def quantized_product(program: Program) -> list[Tensor]:
    """The right factor is `(codes - zero) * scale`, with scales for any of its axes or groups."""
    x = program.operand(least_rank=1)
    require(x.element in FLOATS)

    def dequantize(body: Body, code: Scalar, scale: Scalar, *zero: Scalar) -> Scalar:
        number = _widened(body, code, x.element)
        return body.binary("mulf", body.binary("subf", number, *zero) if zero else number, scale)

    def weights(shape: list[int]) -> Tensor:
        axis = program.pick(range(len(shape)))
        group = program.pick([n for n in (1, 2, 4, 8, 16, 32) if shape[axis] % n == 0])
        if group > 1:
            shape = [*shape[:axis], shape[axis] // group, group, *shape[axis + 1 :]]
        kept = [n for n in range(len(shape)) if program.chance(0.1 if n == axis + 1 else 0.7)]
        sizes = [shape[n] for n in kept]
        parts = [program.random.choice([0.25, 0.5, 1, 2], sizes), program.data(sizes, x.element)]
        others = [(program.source(held(a, x.element), x.element, 0.9), kept) for a in parts]
        codes = _codes(program, shape, program.pick(["i8", "i4", "i4", "i2"]))
        numbers = _mapped(program, codes, x.element, dequantize, *others[: program.pick([1, 2])])
        return movement.collapsed(program, numbers, axis) if group > 1 else numbers

    return structured.product(program, x, weights)


def through_four_bits(program: Program) -> list[Tensor]:
    """Cut integers to four bits, move them, and widen them again."""
    x = program.operand(least_rank=1)
    require(x.element in INTEGERS)

    def cut(body: Body, number: Scalar) -> Scalar:
        array = ((number.array & 15) ^ 8) - 8
        return body.op(f"arith.trunci {number.name} : {x.element} to i4", "i4", array)

    steps = [movement.collapse, movement.expand, movement.extract_slice, movement.insert_slice]
    with program.starting_from(_mapped(program, x, "i4", cut)):
        (moved,) = program.pick([*steps, movement.pad, movement.concat, movement.reshape])(program)
    return [_mapped(program, moved, x.element, lambda body, n: _widened(body, n, x.element))]
