"""Random programs on buffers, which notice any byte that the plan lets another buffer overwrite.

Each buffer is filled with the running checksum, and reading it folds every element back in.
A program is generated together with the Python code that gives its right answer.
"""

import itertools
import random

import numpy as np
import pytest

import flowir
from flowir.passes.workspace.lifetimes import Timeline

MODULUS = 1_000_003
PRELUDE = f"""
!b = memref<?xi64>
!s = memref<i64>
func.func private @fill(%b: !b, %s: !s) {{
  %c1 = arith.constant 1 : i64
  %old = memref.load %s[] : !s
  %new = arith.addi %old, %c1 : i64
  memref.store %new, %s[] : !s
  linalg.fill ins(%new : i64) outs(%b : !b)
  return
}}
func.func private @read(%b: !b, %s: !s) {{
  %c3 = arith.constant 3 : i64
  %modulus = arith.constant {MODULUS} : i64
  linalg.reduce ins(%b : !b) outs(%s : !s) dimensions = [0] (%x: i64, %sum: i64) {{
    %scaled = arith.muli %sum, %c3 : i64
    %added = arith.addi %scaled, %x : i64
    %next = arith.remui %added, %modulus : i64
    linalg.yield %next : i64
  }}
  return
}}
"""
REFERENCE_PRELUDE = f"""
def fill(size, s):
    s[0] += 1
    return [s[0]] * size
def read(b, s):
    for x in b:
        s[0] = (s[0] * 3 + x) % {MODULUS}
"""


class Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.mlir, self.python, self.indent = [PRELUDE], [REFERENCE_PRELUDE], 0
        self.helpers = []
        for name in ("inner", "outer", "main"):
            self.function(name)

    def name(self):
        return f"v{next(self.numbers)}"

    def emit(self, mlir, python=None):
        self.mlir.append(mlir)
        if python:
            self.python.append("    " * self.indent + python)

    def function(self, name):
        visibility = "" if name == "main" else "private"
        self.emit(f"func.func {visibility} @{name}(%x: !b, %s: !s) {{", f"def {name}(x, s):")
        self.indent = 1
        for number in range(12):
            self.emit(f"%c{number} = arith.constant {number} : index", f"c{number} = {number}")
        self.emit("%n = memref.dim %x, %c0 : !b", "n = len(x)")
        buffers, indices = ["x"], ["n"]
        for _ in range(self.rng.randint(1, 2)):
            self.statements(buffers, indices, 2)
            if self.rng.random() < 0.4:
                self.loop_of_blocks(buffers, indices)
        self.read(*buffers[-2:])
        self.emit("return }")
        self.indent = 0
        self.helpers.append(name)

    def statements(self, buffers, indices, depth):
        kinds = [self.allocate] * 3 + [self.use] * 2 + [self.view, self.call]
        nested = [self.branch, self.counted_loop, self.while_loop] if depth else []
        for kind in self.rng.choices(kinds + nested, k=self.rng.randint(2, 4 + depth)):
            kind(buffers, indices, depth - 1)

    def body(self, buffers, indices, depth, count):
        """Statements in a scope of their own. Returns `count` buffers to pass on."""
        self.indent += 1
        self.emit("", "pass")
        buffers = list(buffers)
        self.statements(buffers, list(indices), depth)
        self.indent -= 1
        return self.rng.choices(buffers[-4:], k=count)

    def assign(self, targets, values):
        self.python.append(
            "    " * (self.indent + 1) + f"[{','.join(targets)}] = [{','.join(values)}]"
        )

    def read(self, *buffers):
        for buffer in buffers:
            self.emit(f"func.call @read(%{buffer}, %s) : (!b, !s) -> ()", f"read({buffer}, s)")

    def allocate(self, buffers, indices, _):
        size, buffer = self.name(), self.name()
        a, b = self.rng.choice([*indices, "c7"]), f"c{self.rng.randint(2, 11)}"
        op, python = self.rng.choice(
            [
                ("muli", "{} * {}"),
                ("addi", "{} + {}"),
                ("minsi", "min({}, {})"),
                ("ceildivui", "-(-{} // {})"),
            ]
        )
        self.emit(f"%{size} = arith.{op} %{a}, %{b} : index", f"{size} = {python.format(a, b)}")
        self.emit(f"%{buffer} = memref.alloc(%{size}) : !b", f"{buffer} = fill({size}, s)")
        self.emit(f"func.call @fill(%{buffer}, %s) : (!b, !s) -> ()")
        buffers.append(buffer)

    def use(self, buffers, *_):
        self.read(self.rng.choice(buffers))

    def view(self, buffers, *_):
        source, view = self.rng.choice(buffers), self.name()
        self.emit(f"%{view}.n = memref.dim %{source}, %c0 : !b")
        self.emit(f"%{view}.half = arith.divsi %{view}.n, %c2 : index")
        self.emit(
            f"%{view} = memref.reinterpret_cast %{source} to offset: [0], sizes: [%{view}.half], "
            "strides: [1] : !b to !b",
            f"{view} = {source}[:len({source}) // 2]",
        )
        buffers.append(view)

    def call(self, buffers, indices, _):
        if self.helpers:
            self.allocate(buffers, indices, _)
            callee, argument = self.rng.choice(self.helpers), buffers[-1]
            self.emit(
                f"func.call @{callee}(%{argument}, %s) : (!b, !s) -> ()", f"{callee}({argument}, s)"
            )

    def branch(self, buffers, indices, depth):
        test, results = self.name(), [self.name(), self.name()]
        if self.rng.random() < 0.5:
            index = self.rng.choice(indices)
            self.emit(f"%{test} = arith.cmpi slt, %{index}, %c2 : index", f"if {index} < 2:")
        else:
            self.emit(f"%{test}.sum = memref.load %s[] : !s")
            self.emit(f"%{test} = arith.trunci %{test}.sum : i64 to i1", "if s[0] % 2:")
        self.emit(f"{listed(results)} = scf.if %{test} -> (!b, !b) {{")
        for closing in (("} else {", "else:"), ("}",)):
            yielded = self.body(buffers, indices, depth, 2)
            self.assign(results, yielded)
            self.emit(f"scf.yield {listed(yielded)} : !b, !b")
            self.emit(*closing)
        buffers += results

    def carry(self, buffers):
        carried, initial = [self.name(), self.name()], self.rng.choices(buffers, k=2)
        self.emit("", f"{','.join(carried)} = {','.join(initial)}")
        return carried, ", ".join(f"%{a} = %{b}" for a, b in zip(carried, initial, strict=True))

    def counted_loop(self, buffers, indices, depth):
        (carried, initial), counter = self.carry(buffers), self.name()
        results, trips = [self.name(), self.name()], self.rng.choice((0, 3, 4))
        self.emit(
            f"{listed(results)} = scf.for %{counter} = %c0 to %c{trips} step %c1 "
            f"iter_args({initial}) -> (!b, !b) {{",
            f"for {counter} in range({trips}):",
        )
        yielded = self.body(buffers + carried, [*indices, counter], depth, 2)
        self.assign(carried, yielded)
        self.emit(
            f"scf.yield {listed(yielded)} : !b, !b }}", f"{','.join(results)} = {','.join(carried)}"
        )
        buffers += results

    def while_loop(self, buffers, indices, depth):
        (carried, initial), i = self.carry(buffers), self.name()
        passed, results = ([self.name(), self.name()] for _ in range(2))
        self.emit(
            f"%{i}.last, {listed(results)} = scf.while (%{i} = %c0, {initial}) "
            ": (index, !b, !b) -> (index, !b, !b) {",
            f"for {i} in range(4):",
        )
        forwarded = self.body(buffers + carried, indices, 0, 2)
        self.assign(passed + results, forwarded * 2)
        self.emit(f"%{i}.more = arith.cmpi slt, %{i}, %c3 : index", f"    if {i} == 3: break")
        self.emit(f"scf.condition(%{i}.more) %{i}, {listed(forwarded)} : index, !b, !b")
        self.emit(f"}} do {{ ^body(%{i}: index, %{passed[0]}: !b, %{passed[1]}: !b):")
        yielded = self.body(buffers + passed, indices, depth, 2)
        self.assign(carried, yielded)
        self.emit(f"%{i}.next = arith.addi %{i}, %c1 : index")
        self.emit(f"scf.yield %{i}.next, {listed(yielded)} : index, !b, !b }}")
        buffers += results

    def loop_of_blocks(self, buffers, indices):
        i, result = self.name(), self.name()
        self.emit(f"cf.br ^{i}(%c1 : index) ^{i}(%{i}: index):", f"for {i} in range(3):")
        [left] = self.body(buffers, indices, 1, 1)
        self.assign([result], [left])
        self.emit(f"%{i}.next = arith.addi %{i}, %c1 : index")
        self.emit(f"%{i}.more = arith.cmpi slt, %{i}, %c3 : index")
        self.emit(f"cf.cond_br %{i}.more, ^{i}(%{i}.next : index), ^{result}(%{left} : !b)")
        self.emit(f"^{result}(%{result}: !b):")
        buffers.append(result)


def listed(names):
    return ", ".join(f"%{name}" for name in names)


def gives_right_answers(seed):
    program, reference = Program(seed), {}
    exec("\n".join(program.python), reference)
    bounds = {"main": {0: {0: 9}}} if seed % 2 else None
    exe = flowir.compile("\n".join(program.mlir), bounds=bounds, threads=1)
    report = exe.report()["functions"]["main"]
    assert report["heap"] == []
    assert report["workspace_bytes"] is not None or not bounds
    for length in (0, 1, 4, 9):
        expected, state = [seed], np.array(seed, np.int64)
        reference["main"](list(range(length)), expected)
        with flowir.runtime.checking():
            exe(np.arange(length, dtype=np.int64), state)
        if state != expected[0]:
            return False
    return True


@pytest.mark.parametrize("seed", range(16))
def test_no_live_buffer_is_overwritten(seed):
    assert gives_right_answers(seed)


def test_the_programs_notice_lifetimes_that_ignore_loops(monkeypatch):
    lifetime = Timeline.lifetime

    def without_loops(timeline, site, fate):
        timeline._loops.clear()
        return lifetime(timeline, site, fate)

    monkeypatch.setattr(Timeline, "lifetime", without_loops)
    assert not all(map(gives_right_answers, range(16)))
