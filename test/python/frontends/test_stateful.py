"""PyTorch models that change their buffers, against the same models run by PyTorch."""

import copy

import numpy as np
import pytest
import torch

import flowir
from flowir.runtime.container import read_artifact


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_same_calls(function, method, calls):
    for arguments in calls:
        expected = method(*arguments).detach()
        np.testing.assert_allclose(function(*arguments), expected, rtol=1e-5, atol=1e-5)


class Stream(torch.nn.Module):
    """A causal convolution that keeps its input's tail, into a recurrent cell."""

    def __init__(self):
        super().__init__()
        self.convolution, self.cell = torch.nn.Conv1d(2, 4, 3), torch.nn.RNNCell(4, 5)
        self.register_buffer("tail", normal(1, 2, 2))
        self.register_buffer("hidden", torch.zeros(1, 5), persistent=False)
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, chunk):
        joined = torch.cat([self.tail, chunk * self.gain], 2)
        self.tail.copy_(joined[..., -2:])
        self.hidden = self.cell(self.convolution(joined).mean(2), self.hidden)
        return self.hidden


def test_buffers_that_change_are_state():
    model, calls = Stream(), [(normal(1, 2, 6, seed=n),) for n in range(3)]
    with pytest.raises(flowir.CompileError, match="stateful=True"):
        flowir.from_torch(model, calls[0])
    executable = flowir.compile(flowir.from_torch(model, calls[0], stateful=True), threads=1)
    assert sorted(each["name"] for each in executable.report()["state"]) == ["hidden", "tail"]
    assert_same_calls(executable, model, calls)


def by_index(cache, rows, position):
    cache[1, :, position + torch.arange(2)] = rows


def by_index_copy(cache, rows, position):
    cache[1].index_copy_(1, position + torch.arange(2), rows)


def by_slices(cache, rows, position):
    cache[1][:, 5:7] = rows


class Layers(torch.nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write
        self.register_buffer("cache", torch.zeros(3, 2, 100, 8))
        self.register_buffer("position", torch.tensor(93))

    def forward(self, rows):
        self.position += 2
        self.write(self.cache, rows, self.position)
        return self.cache.sum((1, 3))


@pytest.mark.parametrize("write", [by_index, by_index_copy, by_slices])
def test_a_row_of_one_layer_is_written_in_place(write):
    model, calls = Layers(write), [(normal(2, 2, 8, seed=n),) for n in range(2)]
    executable = flowir.compile(flowir.from_torch(model, calls[0], stateful=True), threads=1)
    assert executable.report()["functions"]["main"]["workspace_bytes"] < 1024
    assert_same_calls(executable, model, calls)
    if write is not by_slices:
        with pytest.raises(flowir.ExecutionError, match="out of range"):
            executable(*calls[0])


class Memory(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(128, 128)
        self.register_buffer("total", torch.zeros(128))

    def learn(self, rows):
        self.total += self.project(self.project(rows).relu()).sum(0)

    def recall(self, row):
        return self.project(row) * self.total

    def forget(self):
        self.total.zero_()


def test_entries_share_weights_and_state(tmp_path):
    model, rows, row = Memory(), normal(50, 128), normal(1, 128, seed=1)
    entries = {"learn": (rows,), "recall": {"row": row}, "forget": ()}
    shapes = {"learn": ({0: torch.export.Dim("rows", max=64)},)}
    source = flowir.from_torch(model, entries=entries, dynamic_shapes=shapes)
    flowir.compile(source, threads=1).save(tmp_path / "memory.flowir")
    assert read_artifact(tmp_path / "memory.flowir").weights.size < 1.1 * 128 * 128 * 4

    executable = flowir.load(tmp_path / "memory.flowir")
    assert (
        executable["recall"].workspace_size(row) < 1024 < executable["learn"].workspace_size(rows)
    )
    for step in (["learn", rows], ["learn", rows[:7]], ["forget"], ["learn", rows[:3]]):
        assert executable[step[0]](*step[1:]) is None
        getattr(model, step[0])(*step[1:])
        assert_same_calls(executable["recall"], model.recall, [(row,)])


def test_what_cannot_be_state_is_refused():
    model, rows = Memory(), normal(2, 128)
    with pytest.raises(ValueError, match="no method 'teach'"):
        flowir.from_torch(model, entries={"teach": (rows,)})
    with pytest.raises(ValueError, match="dynamic_shapes"):
        flowir.from_torch(model, entries={"learn": (rows,)}, dynamic_shapes={"rows": None})
    with pytest.raises(flowir.CompileError, match="changes 'x' in place"):
        flowir.from_torch(lambda x: x.add_(1), (rows,), stateful=True)
    aliased = copy.deepcopy(model)
    aliased.register_buffer("half_of_it", aliased.total[:64])
    with pytest.raises(flowir.CompileError, match="shares memory|changes in place"):
        flowir.from_torch(aliased, entries={"learn": (rows,)})
