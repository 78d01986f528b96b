"""Blocks that are chosen by a layer's name, and their rows in the profile."""

import numpy as np
import pytest

import flowir
from flowir.cli import run as run_command

SOURCE = """!t = tensor<8x8xf32>
func.func @main(%x: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %a = linalg.matmul ins(%x, %x : !t, !t) outs(%zeros : !t) -> !t loc("net.twice")
  %b = linalg.matmul ins(%a, %x : !t, !t) outs(%zeros : !t) -> !t loc("net.twice")
  %c = linalg.matmul {sched.block = "C"} ins(%b, %x : !t, !t) outs(%zeros : !t) -> !t
  return %c : !t
}"""


def profiled_rows(exe, tmp_path, capsys):
    exe.save(tmp_path / "m.flowir")
    flags = ["--input=random", "--profile", "--seconds=0", "--threads=1"]
    assert run_command.main([f"{tmp_path}/m.flowir", *flags]) == 0
    return [line for line in capsys.readouterr().err.splitlines() if "main_loops_" in line]


def test_a_layer_of_a_torch_model_is_scheduled_and_profiled(tmp_path, capsys):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 16)
    model, x = torch.nn.Sequential(), torch.randn(4, 8)
    for name, layer in zip(["up", "act", "down"], layers):
        model.add_module(name, layer)
    sch = flowir.Schedule(flowir.from_torch(model, (x,)))
    i, j, k = sch.get_loops("down")
    sch.reorder(i, k, j)
    sch.parallel(i)
    again = flowir.Schedule(flowir.from_torch(model, (x,)))
    again.replay(sch.trace)
    exe = flowir.compile(again.module)
    np.testing.assert_allclose(exe(x.numpy()), model(x).detach(), atol=1e-5)
    (row,) = profiled_rows(exe, tmp_path, capsys)
    assert row.split()[2] == "1" and row.split()[7] == "down"


def test_ops_of_one_layer_are_numbered(tmp_path, capsys):
    sch = flowir.Schedule(SOURCE)
    before = str(sch.module)
    with pytest.raises(flowir.ScheduleError, match=r"'net.twice#0' \(matmul\), 'net.twice#1'"):
        sch.get_block("net.twice")
    with pytest.raises(flowir.ScheduleError, match="or name a layer, such as 'net.twice'"):
        sch.get_block("net")
    with pytest.raises(flowir.ScheduleError, match="cache_read"):
        sch.cache_read("net.twice#0", 9)
    assert str(sch.module) == before
    sch.split(sch.get_loops("net.twice#1")[0], [2, 4])
    sch.split(sch.get_loops("net.twice#0")[0], [4, 2])
    exe, x = flowir.compile(sch.module), np.arange(64, dtype=np.float32).reshape(8, 8) % 3
    np.testing.assert_array_equal(exe(x), x @ x @ x @ x)
    names = sorted(row.split()[7] for row in profiled_rows(exe, tmp_path, capsys))
    assert names == ["C", "net.twice", "net.twice"]
