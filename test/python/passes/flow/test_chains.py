"""Long chains of views give right results, and code that grows no faster than they do."""

import numpy as np
import pytest
import view_programs as v
from cpu_programs import Program, whole_numbers

from flowir.compilation import Compilation
from flowir.ir import walk
from flowir.options import CompileOptions
from flowir.support.progress import Progress


def stencil(p, x):
    wide = v.padded(p, x, [1, 1], [1, 1])
    above, left = v.sliced(p, wide, np.s_[:-2, 1:-1]), v.sliced(p, wide, np.s_[1:-1, :-2])
    return v.add(p, v.add(p, above, left), v.sliced(p, wide, np.s_[2:, 2:]))


def growing(p, x):
    return v.concatenated(p, [x, v.negated(p, v.sliced(p, x, np.s_[:, -3:]))], 1)


def rolled(p, x):
    return v.concatenated(p, [v.sliced(p, x, np.s_[:, 7:]), v.sliced(p, x, np.s_[:, :7])], 1)


def shuffled(p, x):
    return v.reshaped(p, v.transposed(p, v.reshaped(p, x, 5, 7, 6), 2, 0, 1), 14, 15)


def shifted(p, x):
    return v.sliced(p, v.padded(p, x, [0, 1], [1, 0], 2.0), np.s_[1:, :-1])


def differences(p, x):
    return v.add(p, v.sliced(p, x, np.s_[:, 1:]), v.sliced(p, x, np.s_[:, :-1]))


def mirrored(p, x):
    return v.add(p, x, v.reshaped(p, v.transposed(p, x, 1, 0), 14, 15))


def gathered(p, x):
    order = p.constant(np.random.default_rng(0).permutation(14))
    return v.add(p, x, v.taken(p, x, order, 0))


STEPS = [stencil, growing, rolled, shuffled, shifted, differences, mirrored, gathered]


def chain(step, length):
    p = Program()
    x = p.argument(whole_numbers(14, 115 if step is differences else 15))
    with np.errstate(all="ignore"):
        for _ in range(length):
            x = step(p, x)
    return p, x


def generated_ops(step, length):
    p, x = chain(step, length)
    compilation = Compilation(p.text(x), CompileOptions(threads=2), Progress())
    compilation.run_through("kernels")
    return len(walk(compilation.module.operation))


@pytest.mark.parametrize("step", STEPS)
def test_a_chain_computes_what_numpy_does(step):
    p, x = chain(step, 10)
    p.check(x)


@pytest.mark.parametrize("step", STEPS)
def test_code_grows_about_linearly(step):
    assert generated_ops(step, 100) <= 15 * generated_ops(step, 10) <= 15 * 3000
