"""Names of arguments, results and dimensions, unsigned integers and seeds."""

import ctypes
import pickle
import shutil
import subprocess

import numpy as np
import pytest
from runtime.test_commands import command  # noqa: F401  (a fixture)

import flowir
from flowir.cli import compile as flowir_compile
from flowir.cli import run as flowir_run

SOURCE = """
func.func @main(
    %a: tensor<?x2xi8> {flowir.name = "a", flowir.dims = ["batch", ""], flowir.unsigned},
    %b: tensor<?x2xi8> {flowir.name = "b.1", flowir.dims = ["batch", ""], flowir.unsigned},
    %seed: i64 {flowir.seed})
    -> (i64 {flowir.name = "count"},
        tensor<?x2xi8> {flowir.name = "less", flowir.dims = ["batch", ""], flowir.unsigned},
        tensor<?x2xi8> {flowir.name = "*/ int"}) {
  %less = arith.subi %a, %b : tensor<?x2xi8>
  return %seed, %less, %a : i64, tensor<?x2xi8>, tensor<?x2xi8>
}"""
A, B = np.uint8([[255, 9], [200, 3]]), np.uint8([[1, 2], [3, 4]])


@pytest.fixture(scope="module")
def exe():
    return flowir.compile(SOURCE, bounds={"batch": 4})


@pytest.mark.parametrize(
    "options",
    [{"results": mode} for mode in ("auto", "out-params", "escape", "refcount")]
    + [{"target": "cuda-sim"}],
    ids=str,
)
def test_names_survive_compilation_and_pickling(options):
    exe = pickle.loads(pickle.dumps(flowir.compile(SOURCE, **options)))
    y = pickle.loads(pickle.dumps(exe(**{"b.1": B, "a": A}, seed=7)))
    assert isinstance(y, tuple) and y.count == 7 and y.less is y[1] is y["less"]
    np.testing.assert_array_equal(y.less, A - B, strict=True)
    np.testing.assert_array_equal(y["*/ int"], A.view(np.int8), strict=True)
    assert exe["main"].inputs == (("a", np.uint8, ("batch", 2)), ("b.1", np.uint8, ("batch", 2)))
    assert [port.shape for port in exe["main"].outputs] == [(), ("batch", 2), (None, 2)]
    assert exe.workspace_size(A, **{"b.1": B}) == 0
    with pytest.raises(ValueError, match=r"\('batch'\) of argument 1 \('b.1'\) .* is 1, .* is 2"):
        exe(A, B[:1])


def test_named_results_are_a_node_of_pytorchs_trees(exe):
    from torch.utils import _pytree as pytree

    y = exe(A, B)
    shapes = pytree.tree_map(np.shape, y)
    assert shapes == ((), A.shape, A.shape) and shapes.less == A.shape
    assert type(y)(map(np.shape, y)) == shapes


def test_seeds(exe):
    assert len({int(exe(A, B).count) for _ in range(4)}) == 4
    assert exe(A, B, seed=2**64 - 1).count == -1
    assert exe(A, B, seed=np.int32(0)).count == 0


@pytest.mark.parametrize(
    ("args", "named", "error", "message"),
    [
        ((A, B, 3), {}, TypeError, "takes 2 arguments, but got 3"),
        ((A,), {}, TypeError, r"lacks argument 1 \('b.1'\)"),
        ((A, B), {"a": A}, TypeError, "'a' by position and by name"),
        ((A,), {"b": B}, TypeError, "b.1: tensor.* has no argument named 'b'"),
        ((A, B), {"seed": 0.5}, TypeError, "seed must be an integer"),
        ((A, B), {"seed": 2**64}, ValueError, "seed must fit"),
        ((A.view(np.int8), B), {}, TypeError, r"\('a'\) of @main must have dtype uint8"),
        ((A[0], B), {}, ValueError, r"shape \(batch, 2\)"),
        ((A.repeat(3, 0), B), {}, ValueError, r"\('batch'\) .* at most its bound, 4, but is 6"),
    ],
)
def test_wrong_calls(exe, args, named, error, message):
    with pytest.raises(error, match=message):
        exe(*args, **named)


def test_sizes_of_one_name_are_checked_when_nothing_depends_on_them():
    note = 'tensor<?xf32> {flowir.dims = ["n"]}'
    exe = flowir.compile(f"func.func @main(%a: {note}, %b: {note}) {{ return }}")
    x = np.zeros(3, np.float32)
    assert [exe(x, x) for _ in range(3)] == [None] * 3
    with pytest.raises(ValueError, match="must equal"):
        exe(x, x[1:])


@pytest.mark.parametrize("name", ["out", "workspace", "state", "seed", "self"])
def test_an_argument_may_have_the_name_of_an_option(name):
    exe = flowir.compile(f"""
    func.func @main(%x: tensor<2xf32> {{flowir.name = "{name}"}}) -> tensor<2xf32> {{
      %y = arith.negf %x : tensor<2xf32>
      return %y : tensor<2xf32>
    }}""")
    x, out = np.float32([1, 2]), np.zeros(2, np.float32)
    call = exe["main"] if name == "self" else exe
    assert call(**{name: x}).tolist() == [-1, -2] and x.tolist() == [1, 2]
    assert exe(x, out=out, seed=1) is out and out.tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("%a: f32 {flowir.name = 1}", "must be a string"),
        ('%a: tensor<2xf32> {flowir.dims = ["a", "b"]}', "array of 1 strings"),
        ("%a: tensor<?xf32> {flowir.bounds = 3}", "array<i64> of 1 sizes"),
        ("%a: f32 {flowir.unsigned}", "only for signless integers"),
        ("%a: i32 {flowir.seed}", "only for an i64 argument"),
        ('%a: f32 {flowir.name = "x"}, %b: f32 {flowir.name = "x"}', "two arguments are named 'x'"),
    ],
)
def test_wrong_attributes(arguments, message):
    with pytest.raises(flowir.CompileError, match=message):
        flowir.compile(f"func.func @main({arguments}) {{ return }}")


def test_a_bound_of_an_unknown_name():
    with pytest.raises(ValueError, match=r"'length'.* the named ones are \['batch'\]"):
        flowir.compile(SOURCE, bounds={"length": 4})


def test_only_names_need_version_2(exe, tmp_path):
    plain = flowir.compile("func.func @main(%a: i8 {flowir.unsigned}) { return }")
    for each, version in ((plain, 1), (exe, 2)):
        each.save(tmp_path / "x.flowir")
        data = (tmp_path / "x.flowir").read_bytes()
        assert data[8] == version and (b'"dims"' in data) == (version == 2)


def test_inputs_by_name_on_the_command_line(command, exe):  # noqa: F811
    exe.save("x.flowir")
    np.save("a.npy", A)
    np.savez_compressed("all.npz", **{"b.1": B, "a": A, "less": A - B})
    np.savez("plain.npz", A, B)
    printed = "i64=5\n2x2xui8=254,7,197,255\n2x2xi8=-1,9,-56,3\n"
    for inputs in (["b.1=2x2xui8=1,2,3,4", "a=@a.npy"], ["@all.npz"], ["@plain.npz"]):
        words = [f"--input={text}" for text in inputs]
        assert command(flowir_run, "x.flowir", *words, "--seed=5") == (0, printed, "")
    words = ["x.flowir", "--input=@all.npz"]
    assert command(flowir_run, *words, "--expected-output=@all.npz")[0] == 0
    assert command(flowir_run, *words, "--expected-output=less=2x2xui8=0")[0] == 1
    for inputs, message in [
        (["a=@a.npy"], "lacks argument 1 ('b.1')"),
        (["a=@a.npy", "c=@a.npy"], "the names are ['a', 'b.1']"),
        (["a=@a.npy", "@all.npz"], "twice"),
    ]:
        status, _, error = command(flowir_run, "x.flowir", *(f"--input={text}" for text in inputs))
        assert status == 1 and message in error


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_names_in_a_library(command, tmp_path):  # noqa: F811
    (tmp_path / "m.mlir").write_text(SOURCE)
    flags = ["--emit=library", "-o", "libm1.so", "--bounds=batch=4", "--results=out-params"]
    assert command(flowir_compile, "m.mlir", *flags)[0] == 0
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", "m1.h"], check=True)
    header = (tmp_path / "m1.h").read_text()
    assert "const uint8_t *in_b_1, int64_t in_b_1_batch, int64_t seed, int64_t *out_count" in header
    library = ctypes.CDLL(str(tmp_path / "libm1.so"))
    library.m1_last_error.restype = ctypes.c_char_p
    results = [np.zeros((), np.int64), np.zeros_like(A), np.zeros_like(A)]

    def call(rows):
        words = [A.ctypes.data, 2, B.ctypes.data, rows, 9, *(r.ctypes.data for r in results), 0, 0]
        return library.m1_main(*map(ctypes.c_int64, words))

    assert call(2) == 0 and results[0] == 9 and (results[1] == A - B).all()
    assert call(1) == 1 and library.m1_last_error() == b"in_b_1_batch is 1, but in_a_batch is 2"
    assert call(5) == 1 and b"from 0 to 4" in library.m1_last_error()
