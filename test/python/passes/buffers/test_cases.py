"""Each program of test/cases stands for a kind of fault, and runs in every mode."""

from pathlib import Path

import pytest
from buffer_programs import MODES, check_call, place_only, whole_pipeline
from cases import reference

import flowir

CASES = Path(reference.__file__).parent


def test_every_case_has_a_reference():
    assert {path.stem for path in CASES.glob("*.mlir")} == set(reference.CASES)


@pytest.mark.parametrize("make", [place_only, whole_pipeline])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", reference.CASES)
def test_case(name, mode, make):
    source = (CASES / f"{name}.mlir").read_text()
    if (name, mode) == ("data_dependent_size", "out-params"):
        with pytest.raises(flowir.CompileError, match=r"result 0 of @positives .*results=escape"):
            make(source, mode)
        return
    executable = make(source, mode)
    make_inputs, answer = reference.CASES[name]
    for seed in reference.SEEDS:
        inputs = make_inputs(seed)
        # Guard pages for each of 200,000 trips would take seconds. The shorter runs have them.
        is_long = name == "long_loop_temporary" and inputs[1] > 1000
        check_call(executable, inputs, answer(*inputs), is_guarded=not is_long)
