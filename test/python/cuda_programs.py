"""Run the programs of `cpu_programs` under cuda-sim, and assemble their kernels."""

import runpy
from pathlib import Path

import cpu_programs
import numpy as np
import pytest

import flowir

TOOLS = Path(__file__).parents[2] / "tools" / "gpu_check"
_assembler = runpy.run_path(str(TOOLS / "assemble.py"))


def assemble(executable, arch="sm_80"):
    """Every kernel must assemble, and keep all that it holds in registers."""
    if _assembler["find_ptxas"]() is None:
        pytest.skip("the results are right, but ptxas is not installed to assemble the kernels")
    assert _assembler["complaints"](executable.ptx, arch) == []


class Program(cpu_programs.Program):
    def compile(self, *results, **options):
        return flowir.compile(self.text(*results), target="cuda-sim", **options)

    @property
    def inputs(self):
        return [value.array for value in self.arguments]

    def check(self, *results, tolerance=0.0, **options):
        """Compile, run, compare and assemble. Returns the PTX of each kernel."""
        executable = self.compile(*results, **options)
        with flowir.runtime.checking():
            actual = executable(*self.inputs)
        for got, value in zip(actual if len(results) > 1 else [actual], results, strict=True):
            assert (got.dtype, got.shape) == (value.array.dtype, value.array.shape)
            expected = value.array.astype(np.float64)
            largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(got.astype(np.float64), expected, 0, tolerance * largest)
        assemble(executable, options.get("arch", "sm_80"))
        return list(executable.ptx.values())
