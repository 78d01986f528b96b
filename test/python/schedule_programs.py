"""Programs to schedule, each with inputs and the result that NumPy gives.

Floats hold small whole numbers, so sums are exact in any order.
"""

import importlib.util
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import flowir

F = np.float32


def _load_example():
    path = Path(__file__).resolve().parents[2] / "examples" / "block_sparse_matmul.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


example = _load_example()


def function(arguments, body):
    """A `@main` on memrefs in which `%c7` is the index 7, and loads and stores need no type."""
    types = dict(
        re.findall(r"(%\w+): (memref<.*?(?:f\d+|i\d+|index)(?:, strided.*?>)?>)", arguments)
    )
    body = re.sub(
        r"\b(load|store) (.*?)(%\w+)(\[.*?\])",
        lambda match: f"memref.{match[0]} : {types[match[3]]}",
        body,
    )
    numbers = sorted(set(re.findall(r"%c(\d+)\b", body)), key=int)
    constants = "".join(f"%c{number} = arith.constant {number} : index\n" for number in numbers)
    return f"func.func @main({arguments}) {{\n{constants}{body}\nreturn\n}}"


def nest(bounds, body, name="B"):
    """Loops around `body`, which is a block. `bounds` has a stop or a range for each variable."""
    for number, (variable, bound) in enumerate(reversed(bounds.items())):
        bound = bound if isinstance(bound, tuple) else (0, bound)
        start, stop, step = (x if isinstance(x, str) else f"%c{x}" for x in (*bound, 1)[:3])
        mark = f' {{sched.block = "{name}"}}' if number == 0 and name else ""
        body = f"scf.for %{variable} = {start} to {stop} step {step} {{\n{body}\n}}{mark}"
    return body


def whole(generator, *shape, dtype=F):
    return generator.integers(-3, 4, shape).astype(dtype)


@dataclass(frozen=True)
class Program:
    """`reference` returns the result of a program on tensors, or writes to its arguments."""

    source: str
    inputs: Callable
    reference: Callable

    def schedule(self):
        return flowir.Schedule(self.source)

    def check(self, sch, seeds=(0, 1, 2), **options):
        run = flowir.compile(sch.module, **options)
        for seed in seeds:
            actual = self.inputs(np.random.default_rng(seed))
            expected = [array.copy() for array in actual]
            actual.append(run(*actual))
            expected.append(self.reference(*expected))
            for ours, theirs in zip(actual, expected, strict=True):
                if theirs is not None:
                    np.testing.assert_array_equal(ours, theirs, err_msg=str(sch.trace))


PROGRAMS = {}


def program(source, inputs):
    def register(reference):
        PROGRAMS[reference.__name__] = Program(source, inputs, reference)
        return PROGRAMS[reference.__name__]

    return register


def matmul_source(m, n, k):
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    sizes = ", ".join(name for name, size in (("%m", m), ("%n", n)) if size == "?")
    return f"""
    func.func @main(%A: {a}, %B: {b}) -> {c} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %m = tensor.dim %A, %c0 : {a}
      %n = tensor.dim %B, %c1 : {b}
      %one = arith.constant 1.0 : f32
      %empty = tensor.empty({sizes}) : {c}
      %ones = linalg.fill ins(%one : f32) outs(%empty : {c}) -> {c}
      %C = linalg.matmul {{sched.block = "B"}} ins(%A, %B : {a}, {b}) outs(%ones : {c}) -> {c}
      return %C : {c}
    }}"""


@program(matmul_source(12, 16, 10), lambda g: [whole(g, 12, 10), whole(g, 10, 16)])
def matmul(a, b):
    return a @ b + 1


def _any_sizes(generator):
    m, n, k = [(9, 19, 5), (4, 3, 0), (0, 2, 3), (8, 16, 8)][generator.integers(4)]
    return [whole(generator, m, k), whole(generator, k, n)]


@program(matmul_source("?", "?", "?"), _any_sizes)
def dynamic_matmul(a, b):
    return a @ b + 1


@program(
    function(
        "%A: memref<20xf32>, %IA: memref<12xi32>, %B: memref<16xf32>, %IB: memref<12xindex>",
        nest(
            {"i": 12},
            """%narrow = load %IA[%i]
            %from = arith.index_cast %narrow : i32 to index
            %value = load %A[%from]
            %to = load %IB[%i]
            store %value, %B[%to]""",
        ),
    ),
    lambda g: [whole(g, 20), g.integers(0, 20, 12, np.int32), whole(g, 16), g.integers(0, 16, 12)],
)
def gather_scatter(a, ia, b, ib):
    for source, target in zip(ia, ib, strict=True):
        b[target] = a[source]


@program(
    function(
        "%rows: memref<7xindex>, %X: memref<7x9xf32>, %Y: memref<4x9xf32>",
        nest(
            {"p": 7, "j": 9},
            """%row = load %rows[%p]
            %x = load %X[%p, %j]
            %y = load %Y[%row, %j]
            %sum = arith.addf %y, %x : f32
            store %sum, %Y[%row, %j]""",
        ),
    ),
    lambda g: [g.integers(0, 4, 7), whole(g, 7, 9), whole(g, 4, 9)],
)
def scatter_add(rows, x, y):
    np.add.at(y, rows, x)


def _stencil(dj):
    return function(
        "%A: memref<8x10xi32>",
        nest(
            {"i": (1, 8), "j": (1, 9)},
            f"""%up = arith.subi %i, %c1 : index
            %side = arith.{dj} %j, %c1 : index
            %a = load %A[%up, %side]
            %b = load %A[%i, %j]
            %sum = arith.subi %a, %b : i32
            store %sum, %A[%i, %j]""",
        ),
    )


@program(_stencil("subi"), lambda g: [whole(g, 8, 10, dtype=np.int32)])
def diagonal_stencil(a):
    for i in range(1, 8):
        a[i, 1:9] = a[i - 1, 0:8] - a[i, 1:9]


@program(_stencil("addi"), lambda g: [whole(g, 8, 10, dtype=np.int32)])
def skewed_stencil(a):
    for i in range(1, 8):
        a[i, 1:9] = a[i - 1, 2:10] - a[i, 1:9]


@program(
    function(
        "%A: memref<6x9x4xf32>, %S: memref<6xf32>",
        nest(
            {"i": 6, "j": (1, 9, 3), "k": 4},
            """%first_j = arith.cmpi eq, %j, %c1 : index
            %first_k = arith.cmpi eq, %k, %c0 : index
            %first = arith.andi %first_j, %first_k : i1
            scf.if %first {
              %low = arith.constant -2.0 : f32
              store %low, %S[%i]
            }
            %a = load %A[%i, %j, %k]
            %s = load %S[%i]
            %sum = arith.addf %a, %s : f32
            store %sum, %S[%i]""",
        ),
    ),
    lambda g: [whole(g, 6, 9, 4), whole(g, 6)],
)
def strided_sum(a, s):
    s[:] = a[:, 1::3].sum((1, 2)) - 2


@program(
    function(
        "%A: memref<3x4x5xi64>, %H: memref<3xi64>",
        nest(
            {"i": 3, "j": 4, "k": 5},
            """%h = load %H[%i]
            %a = load %A[%i, %j, %k]
            %twice = arith.addi %h, %h : i64
            %next = arith.addi %twice, %a : i64
            store %next, %H[%i]""",
        ),
    ),
    lambda g: [whole(g, 3, 4, 5, dtype=np.int64), whole(g, 3, dtype=np.int64)],
)
def horner(a, h):
    for column in a.reshape(3, 20).T:
        h[:] = 2 * h + column


@program(
    function(
        "%A: memref<7x7xf32>, %x: memref<7xf32>, %y: memref<7xf32>",
        nest(
            {"i": 7, "j": "%i"},
            """%a = load %A[%i, %j]
            %b = load %x[%j]
            %old = load %y[%i]
            %product = arith.mulf %a, %b : f32
            %sum = arith.addf %old, %product : f32
            store %sum, %y[%i]""",
        ),
    ),
    lambda g: [whole(g, 7, 7), whole(g, 7), whole(g, 7)],
)
def triangle(a, x, y):
    y += np.tril(a, -1) @ x


@program(
    function(
        "%A: memref<6x8xf32>, %T: memref<8xf32>, %C: memref<8x6xf32>",
        nest(
            {"i": 6},
            nest({"j": 8}, "%a = load %A[%i, %j]\nstore %a, %T[%j]", "producer")
            + nest(
                {"j": 8},
                """%mirror = arith.subi %c7, %j : index
                %t = load %T[%mirror]
                %zero = arith.constant 0.0 : f32
                %positive = arith.cmpf ogt, %t, %zero : f32
                scf.if %positive {
                  store %t, %C[%j, %i]
                }""",
            ),
            name=None,
        ),
    ),
    lambda g: [whole(g, 6, 8), whole(g, 8), whole(g, 8, 6)],
)
def two_blocks(a, t, c):
    mirrored = a[:, ::-1].T
    c[:], t[:] = np.where(mirrored > 0, mirrored, c), a[-1]


@program(
    """
    func.func @main(%X: tensor<9x10xf32>, %W: tensor<3x3xf32>, %Y: tensor<7x8xf32>)
        -> tensor<7x8xf32> {
      %Z = linalg.conv_2d {sched.block = "B"} ins(%X, %W : tensor<9x10xf32>, tensor<3x3xf32>)
          outs(%Y : tensor<7x8xf32>) -> tensor<7x8xf32>
      return %Z : tensor<7x8xf32>
    }""",
    lambda g: [whole(g, 9, 10), whole(g, 3, 3), whole(g, 7, 8)],
)
def convolution(x, w, y):
    return y + np.einsum("ijkl,kl", np.lib.stride_tricks.sliding_window_view(x, (3, 3)), w)


def _sparse_inputs(generator):
    indptr, indices, data = example.random_bsr(generator, 3, 2, density=0.6)
    operands = [whole(generator, *shape) for shape in (data.shape, (32, 5), (48, 5))]
    return [indptr, indices, *operands]


@program(example.F32_PROGRAM.replace('"product"', '"B"'), _sparse_inputs)
def block_sparse(indptr, indices, data, x, y):
    y[:] = 0
    rows = np.repeat(np.arange(3), np.diff(indptr))
    np.add.at(y.reshape(3, 16, -1), rows, data @ x.reshape(2, 16, -1)[indices])
