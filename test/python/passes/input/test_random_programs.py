"""The quick part of the differential test. `python -m random_programs` runs a long one."""

import pytest
from random_programs.generate import check, random_program, random_reduction


@pytest.mark.parametrize("seed", range(40))
def test_program_on_the_cpu(seed: int) -> None:
    check(random_program(seed), "cpu")


@pytest.mark.parametrize("seed", range(10))
def test_program_on_the_simulated_gpu(seed: int) -> None:
    check(random_program(seed), "cuda-sim")


@pytest.mark.parametrize("seed", range(40))
def test_reduction_with_some_results_unused(seed: int) -> None:
    check(random_reduction(seed), "cpu")
