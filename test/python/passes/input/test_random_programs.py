"""The quick part of the differential test. `python -m random_programs` runs a long one."""

import pytest
from random_programs.generate import failures_of, random_program, random_reduction


@pytest.mark.parametrize(
    ("make", "count", "target"),
    [(random_program, 40, "cpu"), (random_program, 10, "cuda-sim"), (random_reduction, 40, "cpu")],
)
def test_programs_agree_with_numpy(make, count, target) -> None:
    failures = failures_of(list(map(make, range(count))), target)
    assert [(program.seed, str(error)) for program, error in failures] == []


def test_a_division_by_a_constant_in_a_partial_vector_compiles() -> None:
    """LLVM's AVX-512 back end never ended on this program while idle lanes divided by 1."""
    assert failures_of([random_program(3259)], "cpu") == []
