"""What a decoder needs: state and its length on the device, narrow weights, and masks."""

import numpy as np
import pytest
from cpu_programs import ins, normal, outs, whole_numbers
from cuda_programs import Program, assemble
from frontends.test_causal_lm import TOKENS, check, small_model
from passes.test_precision import TOLERANCES, error
from targets.cuda.test_runtime import stand_in  # noqa: F401  (a fixture)

import flowir

MAX_LENGTH, GRAPHS = 200, "graph_launches"


@pytest.fixture(scope="module")
def llama():
    model = small_model("llama", num_hidden_layers=1)
    source = flowir.from_causal_lm(model, MAX_LENGTH)
    return model, flowir.compile(source, "cuda-sim")


def test_a_small_llama_decodes_as_in_pytorch(llama):
    model, executable = llama
    check(executable, model, executable.new_state(), [0, 5, 6, 7, 8, 15, 16])
    assemble(executable, "sm_80")


def test_one_graph_serves_every_token(llama, stand_in):  # noqa: F811
    model, executable = llama
    state = executable.new_state()
    check(executable, model, state, [0, 5, 6, 7])
    names = "launches", GRAPHS, "allocations", "bytes_uploaded"
    counts = stand_in.changes(lambda: check(executable, model, state, range(7, 17)), *names)
    assert counts == [0, 9, 0, 9 * TOKENS.itemsize]


def test_a_call_that_fails_in_a_graph_leaves_the_cache_as_it_was(llama):
    model, executable = llama
    state = executable.new_state()
    check(executable, model, state, [0, 1, 2, 3])
    with pytest.raises(flowir.ExecutionError, match="out of range"):
        executable(np.array([[90]]), state=state)
    with pytest.raises(flowir.ExecutionError, match="the cache would overflow"):
        executable(np.zeros((1, MAX_LENGTH - 2), np.int64), state=state)
    check(executable, model, state, [3, 4, 5])


RING = """
!all = tensor<5x8xf32>
!row = tensor<1x8xf32>
ml_program.global private mutable @ring(dense<1.0> : !all) : !all
ml_program.global private mutable @steps(0 : i64) : i64
func.func @main(%row: !row) -> !row {
  %one = arith.constant 1 : i64
  %five = arith.constant 5 : index
  %steps = ml_program.global_load @steps : i64
  %next = arith.addi %steps, %one : i64
  ml_program.global_store @steps = %next : i64
  %count = arith.index_cast %steps : i64 to index
  %at = arith.remui %count, %five : index
  %old = ml_program.global_load @ring : !all
  %evicted = tensor.extract_slice %old[%at, 0] [1, 8] [1, 1] : !all to !row
  %sum = arith.addf %evicted, %row : !row
  %new = tensor.insert_slice %sum into %old[%at, 0] [1, 8] [1, 1] : !row into !all
  ml_program.global_store @ring = %new : !all
  return %sum : !row
}"""


def test_a_position_that_a_kernel_takes_as_a_scalar_stays_on_the_device(stand_in):  # noqa: F811
    executable, ring, before = flowir.compile(RING, "cuda-sim"), np.ones((5, 8)), stand_in[GRAPHS]
    for step, row in enumerate(whole_numbers(12, 1, 8)):
        ring[step % 5] += row[0]
        np.testing.assert_array_equal(executable(row)[0], ring[step % 5])
    assert stand_in[GRAPHS] - before == 11


@pytest.mark.parametrize(("precision", "bits"), [("bf16", 16), ("int8", 8.5), ("int4", 4.5)])
def test_narrow_weights_go_up_packed_and_stay_so(precision, bits, stand_in):  # noqa: F811
    p, arch = Program(), "sm_90" if precision == "int4" else "sm_80"
    tokens, table = p.argument(np.array([3, 599, 0])), p.constant(normal(600, 256))
    body = f"""%i = arith.index_cast %a : i64 to index
        %j = linalg.index 1 : index
        %r = tensor.extract {table.name}[%i, %j] : {table.type}"""
    rows = p.generic(table.array[tokens.array], "i->ij", [tokens], body)
    body = "%t = arith.mulf %a, %b : f32\n%r = arith.addf %out, %t : f32"
    results = [rows] + [
        p.generic(x.array @ table.array.T, "mk,nk->mn", [x, table], body)
        for x in (rows, p.argument(normal(5, 256)))
    ]
    executable = p.compile(*results, arch=arch, precision=precision)
    before = stand_in["bytes_uploaded"]
    for actual, expected in zip(executable(*p.inputs), results, strict=True):
        assert 0 < error(actual, expected.array) < 1.5 * TOLERANCES[precision]
    uploaded = stand_in["bytes_uploaded"] - before - sum(array.nbytes for array in p.inputs)
    assert uploaded == pytest.approx(table.array.size * bits / 8, abs=256)
    assert executable.workspace_size(*p.inputs) < uploaded / 4
    assemble(executable, arch)


def test_attention_reads_only_the_tiles_that_its_mask_shows():
    p, window = Program(), slice(140, 215)
    q, k, v = (normal(1, count, 8, seed=seed) for seed, count in enumerate((2, 400, 400)))
    bias = np.full((1, 2, 400), -np.inf, np.float32)
    bias[..., window], v[:, :128], v[:, 256:] = 0, np.nan, np.nan
    weights = np.exp(q @ k[:, window].swapaxes(1, 2))
    expected = weights / weights.sum(2, keepdims=True) @ v[:, window]
    *operands, mask = map(p.argument, (q, k, v, bias))
    text = (
        f"linalg_ext.attention {ins(*operands)} scale({p.scalar(1.0, 'f32')} : f32) "
        f"mask({mask.name} : {mask.type}) {outs(operands[0])} -> TYPE"
    )
    p.check(p.op(expected, text), tolerance=1e-5, arch="sm_90")
