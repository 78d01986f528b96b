"""flowir-compile and flowir-run."""

import json
import os
import pty
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from runtime.programs import MODEL, model_reference

import flowir
from flowir.cli import compile as flowir_compile
from flowir.cli import run as flowir_run

SOURCE = """
func.func @main(%x: tensor<2x2xf32>, %n: i32) -> (tensor<2x2xf32>, i32) {
  %y = arith.addf %x, %x : tensor<2x2xf32>
  return %y, %n : tensor<2x2xf32>, i32
}
func.func @same(%x: tensor<?xbf16>, %b: tensor<2xi1>) -> (tensor<?xbf16>, tensor<2xi1>) {
  return %x, %b : tensor<?xbf16>, tensor<2xi1>
}"""
X = np.array([[1, 2], [3, 4.25]], np.float32)
DOUBLED = "2x2xf32=2,4,6,8.5\ni32=-3\n"


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("commands") / "double.flowir"
    flowir.compile(SOURCE).save(path)
    return path


@pytest.fixture
def command(capfd, monkeypatch, tmp_path):
    """Run a command in an empty folder. Gives its status, its stdout and its stderr."""
    monkeypatch.chdir(tmp_path)

    def run(module, *words):
        try:
            status = module.main(list(map(str, words)))
        except SystemExit as exit:
            status = exit.code
        return (status, *capfd.readouterr())

    return run


@pytest.mark.parametrize(
    "text", ["2x2xf32=1,2,3,4.25", "2x2xf32=[1 2][3 4.25]", "1,2,3,4.25", "@f.npy", "@big.npy"]
)
def test_ways_to_write_an_input(command, artifact, text):
    np.save("f.npy", np.asfortranarray(X))
    np.save("big.npy", X.astype(">f4"))
    assert command(flowir_run, artifact, f"--input={text}", "--input=-3") == (0, DOUBLED, "")


def test_splats_and_random_inputs(command, artifact):
    assert command(flowir_run, artifact, "--input=2x2xf32=4", "--input=i32=7")[1].startswith(
        "2x2xf32=8,8,8,8\n"
    )
    first, second = (command(flowir_run, artifact, *["--input=random"] * 2) for _ in range(2))
    assert first == second
    assert len(set(first[1].splitlines()[0].split(","))) == 4


def test_outputs_can_be_inputs(command, artifact):
    same = (flowir_run, artifact, "--function=same")
    inputs = ("--input=3xbf16=1,-0.5,inf", "--input=true,0")
    assert command(*same, *inputs, "--output=@é.npy", "--output=-") == (0, "2xi1=1,0\n", "")
    assert np.load("é.npy").view(ml_dtypes.bfloat16).tolist() == [1, -0.5, np.inf]
    assert command(*same, "--input=@é.npy", "--input=1")[1] == "3xbf16=1,-0.5,inf\n2xi1=1,1\n"


def test_expected_outputs(command, artifact):
    run = (flowir_run, artifact, "--input=2x2xf32=1", "--input=5", "--expected-output=2x2xf32=2")
    assert command(*run, "--expected-output=5") == (0, "", "all results match\n")
    status, _, error = command(*run, "--expected-output=6")
    assert status == 1
    assert "result 1 of @main does not match" in error
    status, _, error = command(*run[:-1], "--expected-output=2,2,2.01,2", "--expected-output=5")
    assert status == 1
    assert "1 of 4 elements differ; at [1, 0] it is 2.0" in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--input=@f64.npy", "--input=1"], "float32 (f32), but has float64 (f64)"),
        (["--input=@cut.npy", "--input=1"], "cut.npy is not a whole .npy file"),
        (["--input=@crlf.npy", "--input=1"], "longer than its header says"),
        (["--input=@objects.npy", "--input=1"], "objects.npy is not a whole .npy file of numbers"),
        (["--input=@missing.npy", "--input=1"], "missing.npy: No such file"),
        (["--input=1,2,3", "--input=1"], "needs 4 elements"),
        (["--input=2x2xf99=1", "--input=1"], "'2x2xf99' is not a type"),
        (["--input=3xf32=1", "--input=1"], "but has shape (3,)"),
        (["--input=1", "--input=1.5"], "must be an integer (i32), but is '1.5'"),
        (["--input=1", "--input=4294967296"], "must be from -2147483648"),
        (["--input=1"], "needs 2 --input flags, but got 1"),
        (["--input=1", "--input=1", "--output=y.npy"], "--output must be @FILE.npy"),
        (["--function=same", "--input=random", "--input=1"], "as in 4xbf16=random"),
        (["--function=other"], "no public function 'other'"),
        (["--results=escape"], "--results is for sources"),
        (["--frobnicate"], "unrecognized arguments"),
    ],
)
def test_mistakes_in_a_run(command, artifact, tmp_path, words, message):
    np.save("f64.npy", X.astype("f8"))
    np.save("objects.npy", X.astype(object))
    whole = (tmp_path / "f64.npy").read_bytes()
    (tmp_path / "cut.npy").write_bytes(whole[:-1])
    (tmp_path / "crlf.npy").write_bytes(whole.replace(b"\n", b"\r\n"))
    status, output, error = command(flowir_run, artifact, *words)
    assert (status, output) == (1, "")
    assert message in error


def test_a_failure_at_run_time(command):
    status, output, error = command(flowir_run, MODEL, "--input=1xi64=3", "--input=1")
    assert (status, output) == (1, "")
    assert "model.mlir:" in error


def test_benchmark_and_profile(command, artifact):
    flags = ("--input=1", "--input=1", "--benchmark", "--profile", "--seconds=0")
    status, output, error = command(flowir_run, artifact, *flags)
    assert (status, output) == (0, "")
    timing, header, kernel, outside, summary = error.splitlines()
    assert timing.endswith("over 5 calls")
    assert header.split()[:5] == ["ms", "share", "calls", "GFLOP/s", "GB/s"]
    assert (kernel.split()[2], kernel.split()[-1]) == ("1", "<string>:3:8")
    assert "(outside)" in outside
    assert "Measured peak" in summary


def test_compile_with_options_and_reports(command, tmp_path):
    flags = ("--bounds=main:0:0=8", "--results=escape", "--threads=1", "--report=r.json")
    status, output, error = command(flowir_compile, "--report", MODEL, "-o", "m.flowir", *flags)
    assert (status, error) == (0, "")
    assert "main" in output
    exe, ids = flowir.load("m.flowir"), np.array([1, 2])
    assert json.loads((tmp_path / "r.json").read_text()) == exe.report()
    np.testing.assert_allclose(exe(ids, 0.5), model_reference(ids, 0.5), rtol=1e-5)
    with pytest.raises(ValueError, match="bound, 8"):
        exe(np.zeros(9, np.int64), 1.0)


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("--emit=input", "linalg.generic", "linalg.matmul"),
        ("--emit=flow", "flow.dispatch @", "flow.dispatch_region"),
        ("--emit=buffers", "flow.launch", "flow.dispatch"),
        ("--emit=kernels", "flow.kernel", "flow.executable"),
        ("--emit=memory", "flow.kernel", "memref.alloc("),
        ("--emit=host", "llvm.func", "func.func"),
        ("--emit=llvm", "define hidden void @flowir_entry_0(", "llvm.func"),
        ("--emit=asm --cpu=aarch64", "fmla", "xmm"),
        ("--emit=asm --cpu=x86-64-v3", "vfmadd", "zmm"),
        ("--emit=ptx --target=cuda --arch=sm_90", ".target sm_90", "flowir_entry"),
    ],
)
def test_emit(command, flags, present, absent):
    status, output, error = command(flowir_compile, MODEL, *flags.split())
    assert (status, error) == (0, "")
    assert present in output
    assert absent not in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bad.mlir", "-o", "out"], "bad.mlir:1:"),
        (["missing.mlir", "-o", "out"], "missing.mlir"),
        ([".", "-o", "out"], "folder"),
        (["bad.mlir", "-o", "bad.mlir"], "would be overwritten"),
        ([MODEL], "with -o"),
        ([MODEL, "-o", "missing/out"], "folder does not exist"),
        ([MODEL, "--report=r.txt"], ".json or .html"),
        ([MODEL, "--emit=ptx"], "needs --target=cuda"),
        ([MODEL, "-o", "out", "--bounds=8"], "like main:0:1=512"),
        ([MODEL, "-o", "out", "--offload=nothing"], "nothing"),
        ([MODEL, "-o", "out", "--emit=library", "--cc=no-such-cc"], "'no-such-cc' was not found"),
    ],
)
def test_mistakes_in_a_compilation(command, tmp_path, words, message):
    (tmp_path / "bad.mlir").write_text("func.func @main(")
    status, output, error = command(flowir_compile, *words)
    assert (status, output) == (1, "")
    assert message in error
    assert [path.name for path in tmp_path.iterdir()] == ["bad.mlir"]


def test_progress_on_a_terminal_and_ctrl_c(tmp_path):
    steps = "".join(f"%x{n + 1} = math.sin %x{n} : f32\n" for n in range(20_000))
    source = tmp_path / "long.mlir"
    source.write_text(f"func.func @main(%x0: f32) -> f32 {{\n{steps} return %x20000 : f32 }}")
    terminal, stderr = pty.openpty()
    words = [sys.executable, "-m", "flowir.cli.compile", source, "-o", tmp_path / "long.flowir"]
    with subprocess.Popen(
        words, stderr=stderr, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        os.close(stderr)
        shown = b""
        while b"input phase" not in shown:
            shown += os.read(terminal, 1000)
        process.send_signal(signal.SIGINT)
        while b"\n" not in shown:
            shown += os.read(terminal, 1000)
    os.close(terminal)
    assert process.returncode == 1
    assert shown.endswith(b"\r\x1b[Kflowir-compile: interrupted\r\n")
    assert list(tmp_path.iterdir()) == [source]


def test_a_stack_limit_of_zero_leaves_no_alloca_even_to_launch_threads(command):
    source = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.addf %x, %x : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    with open("double.mlir", "w") as file:
        file.write(source)
    assert " alloca " in command(flowir_compile, "double.mlir", "--emit=llvm")[1]
    status, text, _ = command(flowir_compile, "double.mlir", "--emit=llvm", "--stack-limit=0")
    assert status == 0 and "flowir_parallel_for" in text and " alloca " not in text
    double, x = flowir.compile(source, threads=2, stack_limit=0), np.arange(10**5, dtype="f")
    for _ in range(300):  # More calls than there is room for closures.
        np.testing.assert_array_equal(double(x), 2 * x)
