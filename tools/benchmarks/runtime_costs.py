"""Time the runtime itself: a tiny call, one parallel launch, and loading an artifact.

python tools/benchmarks/runtime_costs.py [ARTIFACT.flowir]
"""

import argparse
import subprocess
import sys
import timeit
from collections.abc import Callable

import numpy as np

import flowir

ADD = """
func.func @main(%a: tensor<SIZExf32>, %b: tensor<SIZExf32>) -> tensor<SIZExf32> {
  %sum = arith.addf %a, %b : tensor<SIZExf32>
  return %sum : tensor<SIZExf32>
}"""
LAUNCHES = """
func.func @main(%x: memref<2x64xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %count = arith.constant 1000 : index
  %one = arith.constant 1.0 : f32
  scf.for %step = %c0 to %count step %c1 {
    scf.forall (%i) in (2) {
      memref.store %one, %x[%i, %c0] : memref<2x64xf32>
    }
  }
  return
}"""
LOAD = """
import sys, time
began = time.perf_counter()
import flowir
imported = time.perf_counter()
flowir.load(sys.argv[1])
print(f"import flowir {imported - began:.3f} s, flowir.load {time.perf_counter() - imported:.3f} s")
"""


def microseconds(call: Callable[[], object], number: int) -> float:
    return 1e6 * min(timeit.repeat(call, number=number, repeat=100)) / number


def time_tiny_calls(size: str, results: str) -> None:
    add, x = flowir.compile(ADD.replace("SIZE", size), results=results), np.ones(4, np.float32)  # type: ignore[arg-type]
    out = np.empty_like(x)
    plain = microseconds(lambda: add(x, x), 100)
    with_out = microseconds(lambda: add(x, x, out=out), 100)
    print(f"tensor<{size}xf32>, {results}: {plain:.1f} us a call, {with_out:.1f} us with out=")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", nargs="?")
    artifact = parser.parse_args().artifact
    for size, results in (("4", "auto"), ("?", "auto"), ("4", "escape")):
        time_tiny_calls(size, results)
    launches, x = flowir.compile(LAUNCHES, threads=2), np.zeros((2, 64), np.float32)
    print(f"a parallel loop on two threads: {microseconds(lambda: launches(x), 1) / 1000:.2f} us")
    if artifact:
        subprocess.run([sys.executable, "-c", LOAD, artifact], check=True)


if __name__ == "__main__":
    main()
