"""A decoder whose cache, and the length of that, stay on the device."""

import numpy as np
import pytest
from cuda_programs import assemble
from frontends.test_causal_lm import TOKENS, check, small_model
from targets.cuda.test_runtime import stand_in  # noqa: F401  (a fixture)

import flowir

MAX_LENGTH = 200


@pytest.fixture(scope="module")
def llama():
    model = small_model("llama", num_hidden_layers=1)
    source = flowir.from_causal_lm(model, MAX_LENGTH)
    return model, source, flowir.compile(source, "cuda-sim")


def test_a_small_llama_decodes_as_in_pytorch(llama):
    model, _, executable = llama
    check(executable, model, executable.new_state(), [0, 5, 6, 7, 8, 15, 16])
    assemble(executable, "sm_80")


def test_one_graph_serves_every_token(llama, stand_in):  # noqa: F811
    model, _, executable = llama
    state = executable.new_state()
    check(executable, model, state, [0, 5, 6, 7])
    names = "launches", "graph_launches", "allocations", "bytes_uploaded"
    counts = stand_in.changes(lambda: check(executable, model, state, range(7, 17)), *names)
    assert counts == [0, 9, 0, 9 * TOKENS.itemsize]


def test_a_call_that_fails_in_a_graph_leaves_the_cache_as_it_was(llama):
    model, _, executable = llama
    state = executable.new_state()
    check(executable, model, state, [0, 1, 2, 3])
    with pytest.raises(flowir.ExecutionError, match="out of range"):
        executable(np.array([[90]]), state=state)
    with pytest.raises(flowir.ExecutionError, match="the cache would overflow"):
        executable(np.zeros((1, MAX_LENGTH - 2), np.int64), state=state)
    check(executable, model, state, [3, 4, 5])
