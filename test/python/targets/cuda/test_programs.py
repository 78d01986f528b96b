"""Whole programs: control flow on the host, the general path, and transformers."""

from pathlib import Path

import numpy as np
import pytest
from cases import reference
from cpu_programs import whole_numbers
from cuda_programs import Program, assemble

import flowir


@pytest.mark.parametrize("name", reference.CASES)
def test_cases(name):
    make_inputs, answer = reference.CASES[name]
    executable = flowir.compile(
        Path(reference.__file__).with_name(f"{name}.mlir"), target="cuda-sim"
    )
    before = flowir.runtime.allocation_stats()["live_bytes"]
    for seed in reference.SEEDS:
        inputs = make_inputs(seed)
        with flowir.runtime.checking():
            results = executable(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        for result, expected in zip(results, answer(*inputs), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
    del results, result
    assert flowir.runtime.allocation_stats()["live_bytes"] == before
    assemble(executable)


def test_the_general_path_takes_branches_and_calls():
    p = Program()
    x = p.argument(whole_numbers(4, 5, dtype=np.int32))
    body = f"""%positive = arith.cmpi sgt, %a, {p.scalar(0, "i32")} : i32
    %r = scf.if %positive -> i32 {{
      %e = math.ipowi %a, %a : i32
      scf.yield %e : i32
    }} else {{ scf.yield %a : i32 }}"""
    expected = np.where(x.array > 0, x.array ** np.abs(x.array), x.array)
    assert len(p.check(p.generic(expected, "ij->ij", [x], body))) == 1


def test_loops_and_vectors_on_memrefs():
    source = """func.func @main(%x: memref<8xf32>, %scale: f32) -> (f32, f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      %zero = arith.constant 0.0 : f32
      %running = memref.alloca() : memref<8xf32>
      %total = scf.for %i = %c0 to %c8 step %c1 iter_args(%sum = %zero) -> f32 {
        %v = memref.load %x[%i] : memref<8xf32>
        %next = arith.addf %sum, %v : f32
        memref.store %next, %running[%i] : memref<8xf32>
        scf.yield %next : f32
      }
      %four = vector.load %running[%c1] : memref<8xf32>, vector<4xf32>
      %scales = vector.broadcast %scale : f32 to vector<4xf32>
      %scaled = arith.mulf %four, %scales : vector<4xf32>
      vector.store %scaled, %x[%c0] : memref<8xf32>, vector<4xf32>
      memref.store %total, %x[%c1] : memref<8xf32>
      %first = memref.load %x[%c0] : memref<8xf32>
      return %total, %first : f32, f32
    }"""
    x = np.arange(8, dtype=np.float32)
    assert flowir.compile(source, target="cuda-sim")(x, 2.0) == (28, 2)
    assert x.tolist() == [2, 28, 12, 20, 4, 5, 6, 7]


@pytest.mark.parametrize("element, value", [("i1", True), ("f16", 1.5), ("index", -3)])
def test_the_host_keeps_its_own_stack_slots(element, value):
    source = """func.func @main(%value: T, %x: memref<2xT>, %i: index, %j: index) -> T {
      %slots = memref.alloca() : memref<2xT>
      memref.store %value, %slots[%i] : memref<2xT>
      %held = memref.load %slots[%j] : memref<2xT>
      memref.store %held, %x[%i] : memref<2xT>
      %stored = memref.load %x[%j] : memref<2xT>
      return %stored : T
    }"""
    x = np.zeros(2, type(value) if element != "f16" else np.float16)
    assert flowir.compile(source.replace("T", element), target="cuda-sim")(value, x, 1, 1) == value
    assert x.tolist() == [0, value]


def _bert(**sizes):
    """A model with random weights, its inputs with some padding, and its source."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    length = sizes.pop("length")

    class Embed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.BertModel(transformers.BertConfig(**sizes), False)

        def forward(self, ids, mask):
            states = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
            weights = mask.unsqueeze(-1).float()
            mean = (states * weights).sum(1) / weights.sum(1).clamp(min=1e-9)
            return torch.nn.functional.normalize(mean, dim=1)

    torch.manual_seed(0)
    model = Embed().eval().requires_grad_(False)
    inputs = torch.randint(100, (1, length)), (torch.arange(length) < length - 3).long()[None]
    return model, inputs, flowir.from_torch(model, inputs)


def test_a_small_transformer():
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}
    model, inputs, source = _bert(length=19, num_hidden_layers=2, vocab_size=100, **sizes)
    executable = flowir.compile(source, target="cuda-sim")
    for _ in range(2):
        np.testing.assert_allclose(executable(*inputs), model(*inputs), rtol=0, atol=1e-5)


def test_the_kernels_of_minilm_assemble_for_both_architectures():
    # Kernels depend on shapes and not on weights, and all six layers share theirs.
    sizes = {"hidden_size": 384, "num_attention_heads": 12, "intermediate_size": 1536}
    _, _, source = _bert(length=128, num_hidden_layers=2, vocab_size=1000, **sizes)
    for arch in ("sm_80", "sm_90"):
        assemble(flowir.compile(source, target="cuda", arch=arch), arch)
