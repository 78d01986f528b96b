"""`memory_limit=`: the same results within the limit, or a refusal that says what holds it up."""

import numpy as np
import pytest
from onnx_models import floats, model_of, onnxruntime_session
from random_programs.limits import check_limit

import flowir
from flowir.cli.compile import main as compile_command
from flowir.memory.render import as_html, as_table
from flowir.runtime import checking

FEED_FORWARD = "a = MatMul (x, up)\n b = Relu (a)\n c = MatMul (b, down)\n y = Add (c, x)"
WEIGHTS = {"up": floats(16, 256), "down": floats(256, 16) / 16}


def feed_forward(x):
    return np.maximum(x @ WEIGHTS["up"], 0) @ WEIGHTS["down"] + x


def entry(executable):
    return executable.report()["functions"]["main"]


def kinds(executable):
    return [saving["kind"] for saving in entry(executable)["savings"]]


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_rows_that_do_not_divide_evenly(target):
    x = floats(101, 16)
    model = model_of(FEED_FORWARD, {"x": x}, weights=WEIGHTS)
    executable = flowir.compile(model, target, memory_limit="32KiB")
    assert entry(executable)["workspace_bytes"] <= 32768 < 101 * 256 * 4
    np.testing.assert_allclose(executable(x), feed_forward(x), 1e-4, 1e-4)
    assert kinds(executable) == ["sliced"]
    assert all("2 dispatches run in" in show(executable.report()) for show in (as_table, as_html))


def test_a_slice_knows_its_position():
    x, nodes = floats(101, 16), FEED_FORWARD.replace("Relu", "Trilu")
    executable = flowir.compile(model_of(nodes, {"x": x}, weights=WEIGHTS), memory_limit="32KiB")
    assert kinds(executable) == ["sliced"]
    expected = np.triu(x @ WEIGHTS["up"]) @ WEIGHTS["down"] + x
    np.testing.assert_allclose(executable(x), expected, 1e-4, 1e-4)


def test_a_limit_that_is_met_changes_nothing():
    model = model_of(FEED_FORWARD, {"x": floats(64, 16)}, weights=WEIGHTS)
    free = entry(flowir.compile(model))
    assert entry(flowir.compile(model, memory_limit=free["workspace_bytes"])) == free


@pytest.mark.parametrize("limit", [1100, 1 << 14])
def test_the_workspace_stops_growing_with_a_dynamic_size(limit):
    model = model_of(FEED_FORWARD, {"x": floats(3, 16)}, {"x": floats(4, 16)}, weights=WEIGHTS)
    executable = flowir.compile(model, memory_limit=limit)
    assert entry(executable)["workspace_bytes"] <= limit
    assert entry(executable)["heap_allocations"] == 0
    for rows in (0, 1, 16, 17, 1000):
        with checking():
            result = executable(x := floats(rows, 16))
        np.testing.assert_allclose(result, feed_forward(x), 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("limit", "expected"), [(500_000, {"sliced"}), (100_000, {"sliced", "kernel"})]
)
def test_convolutions_with_halos_and_less_scratch(limit, expected):
    nodes = """a = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, first)
        b = Conv <pads = [1, 1, 1, 1]> (a, second)
        c = Add (a, b)
        y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (c)"""
    weights = {"first": floats(64, 3, 3, 3) / 5, "second": floats(64, 64, 3, 3) / 24}
    run = {"x": floats(1, 3, 150, 46)}
    model = model_of(nodes, run, weights=weights)
    executable = flowir.compile(model, threads=2, memory_limit=limit)
    assert entry(executable)["workspace_bytes"] <= limit
    assert set(kinds(executable)) == expected
    with checking():
        result = executable(**run)
    np.testing.assert_allclose(result, onnxruntime_session(model).run(None, run)[0], 1e-3, 1e-3)


def test_tensors_far_beyond_the_cache_are_sliced_with_no_limit():
    nodes = "a = Conv (x, wide)\n y = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (a)"
    run = {"x": floats(64, 2, 64, 64)}
    model = model_of(nodes, run, weights={"wide": floats(32, 2, 1, 1)})
    executable = flowir.compile(model, threads=1)
    assert kinds(executable) == ["sliced"]
    expected = onnxruntime_session(model).run(None, run)[0]
    np.testing.assert_allclose(executable(**run), expected, 1e-5, 1e-5)


SQUARES = "a = MatMul (x, x)\n b = MatMul (a, a)\n y = MatMul (b, b)"


def test_a_refusal_gives_a_size_that_can_be_met_and_what_holds_it_up():
    model = model_of(SQUARES, {"x": (x := floats(32, 32) / 8)})
    model.graph.node[0].name = "first"
    with pytest.raises(
        flowir.CompileError, match="4,096 bytes: memref<32x32xf32>, in first"
    ) as error:
        flowir.compile(model, memory_limit=1000)
    least = str(error.value).partition("found is ")[2].partition(" ")[0].replace(",", "")
    executable = flowir.compile(model, memory_limit=int(least))
    np.testing.assert_allclose(executable(x), np.linalg.matrix_power(x, 8), 1e-3, 1e-4)


def test_a_refusal_names_the_sizes_without_a_bound():
    model = model_of(SQUARES, {"x": floats(2, 2)}, {"x": floats(3, 3)})
    with pytest.raises(flowir.CompileError, match="grows with x_0.*give bounds"):
        flowir.compile(model, memory_limit="1GB")


@pytest.mark.parametrize("limit", ["4 parsecs", "", "-1", -1, 2**63, "1e3"])
def test_a_limit_must_be_a_size(limit):
    with pytest.raises(ValueError, match="memory_limit must be"):
        flowir.compile("", memory_limit=limit)


def test_the_flag(tmp_path):
    source, artifact = tmp_path / "model.onnx", tmp_path / "model.flowir"
    model = model_of(FEED_FORWARD, {"x": floats(64, 16)}, weights=WEIGHTS)
    source.write_bytes(model.SerializeToString())
    assert compile_command([str(source), "--memory-limit=0.02 MB", "-o", str(artifact)]) == 0
    assert 0 < entry(flowir.load(artifact))["workspace_bytes"] <= 20_000


def test_random_programs_under_random_limits():
    outcomes = [check_limit(seed) for seed in (14, 16, *range(1, 12, 2))]
    assert {"sliced"} in outcomes and None in outcomes


def test_a_result_that_a_later_block_reads_is_assembled():
    source = """!t = tensor<64x8xf32>
    func.func @main(%x: !t, %up: tensor<8x256xf32>, %down: tensor<256x8xf32>, %flag: i1) -> !t {
      %wide = arith.constant dense<0.0> : tensor<64x256xf32>
      %a = linalg.matmul ins(%x, %up : !t, tensor<8x256xf32>) outs(%wide : tensor<64x256xf32>)
          -> tensor<64x256xf32>
      %b = linalg.matmul ins(%a, %down : tensor<64x256xf32>, tensor<256x8xf32>) outs(%x : !t) -> !t
      cf.cond_br %flag, ^doubled, ^plain
    ^doubled:
      %c = arith.addf %b, %b : !t
      return %c : !t
    ^plain:
      return %x : !t
    }"""
    x, up, down = floats(64, 8), floats(8, 256), floats(256, 8)
    executable = flowir.compile(source, threads=1, memory_limit="48KiB")
    assert kinds(executable) == ["sliced"]
    np.testing.assert_allclose(executable(x, up, down, True), 2 * (x @ up @ down + x), 1e-3, 1e-3)


def test_a_dynamic_batch_that_is_merged_with_its_tokens():
    nodes = "flat = Reshape (x, rows)\n" + FEED_FORWARD.replace("x", "flat")
    weights = WEIGHTS | {"rows": np.array([-1, 16])}
    model = model_of(nodes, {"x": floats(2, 3, 16)}, {"x": floats(3, 3, 16)}, weights=weights)
    executable = flowir.compile(model, memory_limit="16KiB")
    for batch in (1, 7):
        x = floats(batch, 3, 16)
        np.testing.assert_allclose(executable(x), feed_forward(x.reshape(-1, 16)), 1e-4, 1e-4)
