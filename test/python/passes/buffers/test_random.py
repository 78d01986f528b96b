"""A quick run of the random programs, and proof that they would notice a fault."""

import pytest
from buffer_programs import MODES, check, generate, whole_pipeline

import flowir
from flowir.passes.buffers.ownership import Ledger
from flowir.passes.buffers.step import Step


@pytest.mark.parametrize("seed", range(12))
def test_placement_alone(seed):
    program = generate(seed)
    assert sum(check(program, mode) for mode in MODES) >= len(MODES) - 1


@pytest.mark.parametrize("seed", range(100, 108))
def test_whole_pipeline(seed):
    program = generate(seed)
    assert check(program, MODES[seed % len(MODES)], whole_pipeline) or program.sizes_may_be_data


@pytest.mark.parametrize("seed", range(200, 208))
def test_state_with_placement_alone(seed):
    program = generate(seed, stateful=True)
    assert sum(check(program, mode) for mode in MODES) >= len(MODES) - 1


@pytest.mark.parametrize("seed", range(300, 304))
def test_state_with_whole_pipeline(seed):
    program = generate(seed, stateful=True)
    assert check(program, MODES[seed % len(MODES)], whole_pipeline) or program.sizes_may_be_data


def write_what_is_still_read(monkeypatch):
    sound = Step.writable

    def writable(self, tensor, goal=None, holders=1):
        return sound(self, tensor, goal, self.ledger.holders(tensor.storage))

    monkeypatch.setattr(Step, "writable", writable)


def never_free(monkeypatch):
    monkeypatch.setattr(Ledger, "drop", Ledger.forget)


def free_what_was_given_away(monkeypatch):
    monkeypatch.setattr(Step, "keep", lambda self, storage: None)


def never_retain(monkeypatch):
    monkeypatch.setattr("flowir.dialects.mem.RetainOp", lambda buffer: None)


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        (write_what_is_still_read, "not equal"),
        (never_free, "leak"),
        (free_what_was_given_away, "free"),
        (never_retain, "free"),
    ],
)
def test_planted_fault_is_caught(plant, symptom, monkeypatch):
    plant(monkeypatch)
    with pytest.raises((AssertionError, flowir.ExecutionError), match=symptom):
        for seed in range(50):
            check(generate(seed), "refcount")
