"""A real model, downloaded by name, against PyTorch."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download

import flowir

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "embed_sentences.py"))
LOAD_AND_RUN = """
import sys, numpy as np, flowir
ids, mask = np.load(sys.argv[2])
np.save(sys.argv[3], flowir.load(sys.argv[1])(ids, mask))
assert "mlir" not in sys.modules
"""


def tokens(batch, length):
    ids = torch.randint(1000, 30000, (batch, length), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(ids)
    mask[-1, length - length // 4 :] = 0
    return ids, mask


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected.numpy()).max() <= 1e-4 * expected.abs().max()


@pytest.fixture(scope="module")
def model():
    return EXAMPLE["Embedder"]().eval().requires_grad_(False)


@pytest.fixture(scope="module")
def static_source(model):
    return flowir.from_torch(model, tokens(1, 128))


@pytest.fixture(scope="module")
def dynamic(model):
    return EXAMPLE["compile_embedder"](model)


def test_static(model, static_source):
    executable, (ids, mask) = flowir.compile(static_source), tokens(1, 128)
    outside = ids.clone()
    outside[0, 5] = 1_000_000
    with pytest.raises(flowir.ExecutionError):
        executable(outside, mask)
    assert_close(executable(ids, mask), model(ids, mask))


@pytest.mark.parametrize(("batch", "length"), [(1, 128), (3, 17), (2, 2)])
def test_dynamic(model, dynamic, batch, length):
    assert_close(dynamic(*tokens(batch, length)), model(*tokens(batch, length)))


def test_the_example_finds_similar_sentences(dynamic):
    sentences = ["A cat sleeps on the sofa.", "Interest rates rose.", "The kitten is napping."]
    vectors = EXAMPLE["embed"](dynamic, sentences)
    assert vectors[0] @ vectors[2] > vectors[0] @ vectors[1] + 0.3


@pytest.mark.parametrize("offload", [["blas"], ["c"], ["blas", "c"]], ids="+".join)
def test_offloaded_here_and_in_another_process(model, static_source, offload, tmp_path):
    executable, inputs = flowir.compile(static_source, offload=offload), tokens(1, 128)
    counts = executable.report()["functions"]["main"]["offloaded"]
    assert sorted(counts) == offload
    assert counts.get("blas", 36) == 36  # Six linear layers in each of six blocks.
    assert_close(executable(*inputs), model(*inputs))

    paths = [tmp_path / name for name in ("model.flowir", "in.npy", "out.npy")]
    executable.save(paths[0])
    np.save(paths[1], np.stack(inputs))
    subprocess.run([sys.executable, "-c", LOAD_AND_RUN, *paths], check=True)
    assert_close(np.load(paths[2]), model(*inputs))


def test_the_onnx_file_with_dynamic_batch_and_length(model):
    executable = flowir.compile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for ids, mask in (tokens(1, 1), tokens(1, 40), tokens(3, 11)):
        expected = model.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        assert_close(executable(ids, mask, torch.zeros_like(ids)), expected)
