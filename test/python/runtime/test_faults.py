"""Quotas, Ctrl-C, full disks, and errors that name their cause."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from runtime.test_commands import SOURCE, command  # noqa: F401  (a fixture)

import flowir
from flowir.cli import compile as flowir_compile
from flowir.cli import run as flowir_run
from flowir.ir import Pass
from flowir.runtime.quota import quota_cores

V1 = {"a/b/cpu.cfs_period_us": "100000\n", "a/cpu.cfs_period_us": "50000\n"}


@pytest.mark.parametrize(
    ("groups", "root", "kind", "files", "cores"),
    [
        ("0::/", "/", "cgroup2 x rw", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/a/b", "/", "cgroup2 x rw", {"a/b/cpu.max": "max 100", "a/cpu.max": "300 100"}, 3),
        ("0::/a/b", "/", "cgroup2 x rw", {"a/b/cpu.max": "1 100", "a/cpu.max": "300 100"}, 1),
        ("0::/a", "/", "cgroup2 x rw", {"a/cpu.max": "max 100000"}, None),
        ("0::/pod/a", "/pod", "cgroup2 x rw", {"a/cpu.max": "400 100"}, 4),
        (
            "3:cpuset:/z\n2:cpu,cpuacct:/a/b\n0::/",
            "/",
            "cgroup x rw,cpu,cpuacct",
            {**V1, "a/b/cpu.cfs_quota_us": "-1\n", "a/cpu.cfs_quota_us": "250000\n"},
            5,
        ),
        ("2:cpu:/a", "/", "cgroup x rw,cpuset", {**V1, "a/cpu.cfs_quota_us": "1"}, None),
        ("nonsense", "/", "cgroup2 x rw", {}, None),
    ],
)
def test_cpu_quotas(tmp_path, groups, root, kind, files, cores):
    for name, text in files.items():
        (tmp_path / "the groups" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "the groups" / name).write_text(text)
    (tmp_path / "cgroup").write_text(groups)
    mounts = ["1 0 0:1 / / rw - ext4 x rw", rf"2 1 0:2 {root} {tmp_path}/the\040groups rw - {kind}"]
    (tmp_path / "mountinfo").write_text("\n".join(mounts))
    assert quota_cores(tmp_path) == cores


@pytest.fixture
def ctrl_c():
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: os.kill(os.getpid(), signal.SIGINT)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.parametrize("instead", [None, RuntimeError])
def test_ctrl_c_outlives_code_that_drops_or_replaces_it(ctrl_c, instead):
    ran = []

    class Careless(Pass):
        def run(self, op):
            ran.append(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if instead:
                    raise instead from None

    with pytest.raises(KeyboardInterrupt):
        flowir.compile(SOURCE, passes={"input": [Careless(), Careless()]})
    assert len(ran) == 1


ENDLESS = """
func.func @kernels(%n: index, %x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %r = scf.for %i = %0 to %n step %1 iter_args(%y = %x) -> tensor<8xf32> {
    %z = math.cos %y : tensor<8xf32>
    scf.yield %z : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}
func.func @scalars(%n: index, %x: f32) -> f32 {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %r = scf.for %i = %0 to %n step %1 iter_args(%y = %x) -> f32 {
    %z = arith.addf %y, %x : f32
    scf.yield %z : f32
  }
  return %r : f32
}
func.func @branches(%n: index, %x: f32) -> f32 {
  %1 = arith.constant 1 : index
  cf.br ^again(%n, %x : index, f32)
^again(%left: index, %y: f32):
  %z = arith.addf %y, %x : f32
  %next = arith.subi %left, %1 : index
  %more = arith.cmpi sge, %next, %1 : index
  cf.cond_br %more, ^again(%next, %z : index, f32), ^end
^end:
  return %z : f32
}"""


def test_ctrl_c_ends_a_call(ctrl_c):
    exe = flowir.compile(ENDLESS)
    for name, x in (("kernels", np.zeros(8, np.float32)), ("scalars", 1.0), ("branches", 1.0)):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, ctrl_c).start()
            exe[name](2**62, x)
    assert exe["scalars"](1000, 1.0) == exe["branches"](1000, 1.0) == 1001


def test_a_file_is_synced_before_it_takes_its_name(tmp_path, monkeypatch):
    exe, path, seen = flowir.compile(SOURCE), tmp_path / "x.flowir", []
    monkeypatch.setattr(os, "fsync", lambda file: seen.append((os.fstat(file), path.exists())))
    exe.save(path)
    (data, existed), (folder, exists) = seen
    assert data.st_size == path.stat().st_size and not existed
    assert folder.st_ino == tmp_path.stat().st_ino and exists


@pytest.mark.parametrize("words", [["flowir-opt"], ["flowir-compile", "--emit=input"]])
def test_a_full_disk_is_an_error(words):
    words = [Path(sys.executable).with_name(words[0]), "-", *words[1:]]
    with open("/dev/full", "w") as full:
        done = subprocess.run(words, input=SOURCE, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.count("No space left") == 1


CHECKED = """
func.func @add(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %c = arith.addf %a, %b : tensor<?xf32>
  return %c : tensor<?xf32>
}
func.func @pick(%a: tensor<?xf32>, %i: index) -> f32 {
  %x = tensor.extract %a[%i] : tensor<?xf32>
  return %x : f32
}
func.func @gather(%a: tensor<?xf32>, %i: tensor<37xi32>) -> tensor<37xf32> {
  %e = tensor.empty() : tensor<37xf32>
  %r = linalg.map ins(%i : tensor<37xi32>) outs(%e : tensor<37xf32>) (%k: i32, %o: f32) {
    %at = arith.index_cast %k : i32 to index
    %x = tensor.extract %a[%at] : tensor<?xf32>
    linalg.yield %x : f32
  }
  return %r : tensor<37xf32>
}"""


def test_a_failed_check_gives_its_numbers():
    exe, a = flowir.compile(CHECKED), np.zeros(8, np.float32)
    cases = [("add", a[:3], r"do not agree.*\(8 is not 3\)"), ("pick", 9, r"\(9 is more than 7\)")]
    cases.append(("pick", -2, r"\(-2 is less than 0\)"))
    for position, index in ((5, 8), (36, -3)):
        indices = np.ones(37, np.int32)
        indices[position] = index
        cases.append(("gather", indices, rf"out of range.*\({index} is not in \[0, 8\)\)"))
    for name, second, message in cases:
        with pytest.raises(flowir.ExecutionError, match=message):
            exe[name](a, second)


def test_an_artifact_reports_what_needs_bounds(command):  # noqa: F811
    type = "tensor<?x?x?xf32>"
    exe = flowir.compile(
        f"""func.func @main(%x: {type} {{flowir.dims = ["batch", "rows", ""]}}) -> {type} {{
          %y = linalg.batch_matmul ins(%x, %x : {type}, {type}) outs(%x : {type}) -> {type}
          %z = linalg.batch_matmul ins(%y, %y : {type}, {type}) outs(%x : {type}) -> {type}
          return %z : {type}
        }}""",
        bounds={"rows": 8},
    )
    exe.save("m.flowir")
    status, table, _ = command(flowir_compile, "m.flowir", "--report", "--report=r.html")
    assert status == 0 and "--bounds=batch=SIZE" in table and "rows" not in table
    assert "--bounds=batch=SIZE" in Path("r.html").read_text()
    assert "compiled already" in command(flowir_compile, "m.flowir", "-o", "n.flowir")[2]


def test_an_artifact_on_standard_input_and_a_file_without_at(command, monkeypatch):  # noqa: F811
    flowir.compile(SOURCE).save("m.flowir")
    with open("m.flowir") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert command(flowir_run, "-", "--input=1", "--input=2")[1] == "2x2xf32=2,2,2,2\ni32=2\n"
    assert "@x.npy" in command(flowir_run, "m.flowir", "--input=x.npy", "--input=2")[2]


@pytest.mark.parametrize("name", ["model (1).onnx", "model (1).PT2", "{x}.mlirbc"])
def test_a_missing_file_is_not_taken_for_text(name):
    with pytest.raises(flowir.CompileError, match="No such file"):
        flowir.compile(name)
