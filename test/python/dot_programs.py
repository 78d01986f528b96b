"""Products of narrow numbers, and ways to run or assemble them as another CPU would."""

from dataclasses import replace

import ml_dtypes
import numpy as np
from mlir import ir

import flowir
from flowir.compilation import Compilation
from flowir.compiler import build
from flowir.ir import new_context, run_pipeline
from flowir.options import CompileOptions
from flowir.pipelines import phases_between
from flowir.support.progress import Progress
from flowir.targets.cpu import GenerateCpuKernels
from flowir.targets.host.machine import Machine

HOST = Machine.named(None)


def for_another_cpu(text, cpu, **options):
    """With the layouts and tiles of `cpu`, and its own instructions if this CPU has them."""
    module, machine = ir.Module.parse(text, new_context()), Machine.named(cpu)
    early = phases_between(CompileOptions(cpu=cpu, threads=2, **options), "input", "buffers")
    portable = not set(machine.features) <= set(HOST.features)
    with module.context, ir.Location.unknown():
        run_pipeline(module, [*early.values(), GenerateCpuKernels(portable=portable)])
        replace(HOST, threads=2).record(module.operation)
    return build(module, CompileOptions(threads=2), start="memory")


def assembly(text, cpu, **options):
    compilation = Compilation(text, CompileOptions(cpu=cpu, **options), Progress())
    artifact = compilation.artifact("assembly")
    return b"".join(artifact.objects).decode(), artifact.features


def extremes(dtype, *shape):
    """Mostly the ends of the range, where a sum of two products overflows 16 bits."""
    info, random = np.iinfo(dtype), np.random.default_rng(shape)
    numbers = random.integers(info.min, info.max + 1, shape)
    return np.where(
        random.random(shape) < 0.5, random.choice([info.min, info.max], shape), numbers
    ).astype(dtype)


def product(p, left, right, is_constant=True, subscripts="mk,kn->mn", expected=None):
    def stored(array):
        return array.view(np.int8) if array.dtype == np.uint8 else array

    a, b = p.argument(stored(left)), (p.constant if is_constant else p.argument)(stored(right))
    is_float = left.dtype == ml_dtypes.bfloat16
    wide, element, kind = (np.float32, "f32", "f") if is_float else (np.int32, "i32", "i")
    casts = [
        "extf" if is_float else "extui" if x.dtype == np.uint8 else "extsi" for x in (left, right)
    ]
    body = f"""%x = arith.{casts[0]} %a : {a.element} to {element}
        %y = arith.{casts[1]} %b : {b.element} to {element}
        %t = arith.mul{kind} %x, %y : {element}
        %r = arith.add{kind} %out, %t : {element}"""
    if expected is None:
        expected = np.einsum(subscripts, left.astype(wide), right.astype(wide))
    return p.generic(expected, subscripts, [a, b], body)


def check(p, results, cpu):
    executable = for_another_cpu(p.text(*results), cpu)
    with flowir.runtime.checking():
        actual = executable(*(value.array for value in p.arguments))
    for got, value in zip(actual, results, strict=True):
        np.testing.assert_array_equal(got, value.array)
