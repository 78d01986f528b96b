"""Measure how the CPU time of `--place-buffers` grows from 1,000 ops to 10,000.

Each program repeats one kind of step. The exit status is 1 if any grows more than 15 times.
"""

import argparse
import sys
import time

from mlir import ir

from flowir.ir import new_context, walk
from flowir.options import RESULT_MODES
from flowir.passes.buffers.place import PlaceBuffers

LIMIT = 15

# Each step goes from %v{i} to %v{j}.
STEPS = {
    "straight line": "%v{j} = linalg.add ins(%v{i}, %x : !t, !t) outs(%empty : !t) -> !t",
    "long lifetimes": "%v{j} = linalg.add ins(%v{i}, %v{half} : !t, !t) outs(%v{i} : !t) -> !t",
    "views": "%v{j} = tensor.extract_slice %v{i}[0] [%n] [1] : !t to !t",
    "branches": """%v{j} = scf.if %flag -> !t {{
        %new = linalg.add ins(%v{i}, %x : !t, !t) outs(%empty : !t) -> !t
        scf.yield %new : !t
      }} else {{
        scf.yield %v{i} : !t
      }}""",
    "loops": """%v{j} = scf.for %i = %c0 to %n step %n iter_args(%old = %v{i}) -> !t {{
        %new = tensor.insert %one into %old[%c0] : !t
        scf.yield %new : !t
      }}""",
    "blocks": """cf.cond_br %flag, ^side{i}, ^join{i}(%v{i} : !t)
      ^side{i}:
        %new{i} = tensor.insert %one into %v{i}[%c0] : !t
        cf.br ^join{i}(%new{i} : !t)
      ^join{i}(%v{j}: !t):""",
    "calls": "%v{j} = func.call @callee{i}(%v{i}) : (!t) -> !t",
}

_CALLEE = """func.func private @callee{i}(%x: !t) -> !t {{
  %y = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}}"""


def program(kind: str, steps: int) -> str:
    body = (STEPS[kind].format(i=i, j=i + 1, half=i // 2) for i in range(steps))
    callees = (_CALLEE.format(i=i) for i in range(steps if kind == "calls" else 0))
    lines = [
        "!t = tensor<?xf32>",
        *callees,
        "func.func @main(%x: !t, %v0: !t, %flag: i1, %one: f32) -> !t {",
        "%c0 = arith.constant 0 : index",
        "%n = tensor.dim %x, %c0 : !t",
        "%empty = tensor.empty(%n) : !t",
        *body,
        f"return %v{steps} : !t }}",
    ]
    return "\n".join(lines)


def seconds(kind: str, ops: int, pass_: PlaceBuffers, repeats: int) -> float:
    """The least CPU time of the pass on a program of about `ops` ops."""
    with new_context(), ir.Location.unknown():
        one, two = (len(walk(ir.Module.parse(program(kind, steps)))) for steps in (1, 2))
        times = []
        for _ in range(repeats):
            module = ir.Module.parse(program(kind, ops // (two - one)))
            start = time.process_time()
            pass_.run(module.operation)
            times.append(time.process_time() - start)
    return min(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", choices=RESULT_MODES, default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pass_, worst = PlaceBuffers(results=options.results), 0.0
    print("| program | 1,000 ops | 10,000 ops | ratio |\n| --- | --- | --- | --- |")
    for kind in STEPS:
        small, large = (seconds(kind, ops, pass_, options.repeats) for ops in (1_000, 10_000))
        worst = max(worst, large / small)
        print(f"| {kind} | {small:.3f} s | {large:.2f} s | {large / small:.1f} |", flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
