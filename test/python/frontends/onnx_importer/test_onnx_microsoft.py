"""The ops of `com.microsoft`, against ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx_models import assert_matches_onnxruntime, check, floats, model_of, onnxruntime_session
from onnxruntime.transformers import optimizer

import flowir

ANGLES = np.outer(np.arange(16), 0.5 ** np.arange(8)).astype(np.float32)
TABLES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}


def test_what_the_optimizer_makes_of_a_layer_of_minilm():
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model.graph.output[0].name = "/encoder/layer.0/output/LayerNorm/Add_1_output_0"
    inputs, outputs = (
        [each.name for each in side] for side in (model.graph.input, model.graph.output)
    )
    layer = onnx.utils.Extractor(model).extract_model(inputs, outputs)
    fused = optimizer.optimize_by_fusion(layer, "bert", num_heads=12, hidden_size=384).model
    counts = Counter(node.op_type for node in fused.graph.node if node.domain)
    assert counts.keys() >= {"Attention", "BiasGelu", "SkipLayerNormalization"}
    runs = []
    for batch, length in ((1, 1), (3, 9)):
        ids = np.random.default_rng(0).integers(1000, 30000, (batch, length))
        mask = np.arange(length) < length - 2 * np.arange(batch)[:, None]
        runs.append(dict(zip(inputs, (ids, mask.astype(np.int64), ids % 2))))
    assert_matches_onnxruntime(fused, *runs, tolerance=1e-4)


def test_norms_embeddings_and_fused_products():
    nodes = """
        y0, , , y1 = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, skip, gamma, beta, beta)
        y2, , , y3 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, skip, gamma)
        y4 = SimplifiedLayerNormalization<epsilon=0.1>(x, gamma)
        y5, y6 = com.microsoft.EmbedLayerNormalization(ids, mask, w, w, w, gamma, beta, mask)
        y7 = com.microsoft.FastGelu(x, beta)
        y8 = com.microsoft.QuickGelu(x)
        y9 = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, w)
        y10 = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(w, w, beta)
        y11 = com.microsoft.FusedConv<
            activation="Clip", activation_params=[0.0, 1.0], pads=[1, 0]>(x, filters)
    """
    run = {"x": floats(2, 3, 8), "skip": floats(2, 3, 8, seed=1)}
    run |= {"ids": np.int32([[7, 0, 3], [1, 1, 2]]), "mask": np.int32([[1, 1, 1], [1, 0, 0]])}
    weights = {"gamma": floats(8), "beta": floats(8, seed=1), "w": floats(8, 8)}
    check(nodes, run, weights=weights | {"filters": floats(4, 3, 2)})


def test_attention_with_masks_biases_and_a_past():
    nodes = """
        y0 = com.microsoft.Attention<num_heads=2>(x, w, b, lengths)
        y1, y2 = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, mask, past)
        y3 = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.3>(x, k, k, b, mask, bias)
        y4, y5, y6 = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
            x, x, x, , , , old, old)
        y7 = com.microsoft.RotaryEmbedding<interleaved=1>(x, positions, cos, sin)
    """
    run = {
        "x": floats(2, 3, 32),
        "k": floats(2, 5, 32),
        "past": floats(2, 2, 2, 2, 16),
        "old": floats(2, 2, 2, 16),
        "bias": floats(1, 2, 3, 5),
        "lengths": np.int32([3, 1]),
        "mask": np.int32([[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]]),
        "positions": np.int64([[0, 1, 2], [15, 3, 3]]),
    }
    weights = {"w": floats(32, 96) / 6, "b": floats(96)}
    check(nodes, run, weights=weights | TABLES, tolerance=1e-4)


def test_grouped_queries_on_a_prompt_and_then_a_token():
    nodes = """
        y0, y1, y2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
            q, k, v, old, old, last, total, cos, sin)
        y3, a, b = com.microsoft.GroupQueryAttention<
            num_heads=4, kv_num_heads=2, softcap=2.0, local_window_size=3>(
            q, k, v, old, old, last, total)
    """
    runs = [
        {
            "q": floats(batch, new, 64),
            "k": floats(batch, new, 32),
            "v": floats(batch, new, 32, seed=1),
            "old": floats(batch, 2, past, 16),
            "last": np.full(batch, past + new - 1, np.int32),
            "total": np.int32(past + new),
        }
        for batch, past, new in ((2, 0, 5), (2, 5, 1), (1, 6, 3))
    ]
    check(nodes, *runs, weights=TABLES, tolerance=1e-4)


def test_fusions_that_onnx_runtime_may_have_no_cpu_kernel_for():
    attend = "com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2, do_rotary=1>"
    fused = f"""
        y0, a, b = {attend}(x, x, x, , , last, total, cos, sin, , , , , , for_q, for_k)
        y1 = com.microsoft.GemmFastGelu(x, w, bias)
    """
    apart = f"""
        heads = Reshape(x, split)
        q = SimplifiedLayerNormalization<epsilon=1e-6>(heads, for_q)
        k = SimplifiedLayerNormalization<epsilon=1e-6>(heads, for_k)
        queries = Reshape(q, joined)
        keys = Reshape(k, joined)
        y0, a, b = {attend}(queries, keys, x, , , last, total, cos, sin)
        product = MatMul(x, w)
        y1 = com.microsoft.FastGelu(product, bias)
    """
    run = {"x": floats(1, 3, 32), "last": np.int32([2]), "total": np.int32(3)}
    weights = TABLES | {"for_q": floats(16), "for_k": floats(16, seed=1), "w": floats(32, 4)}
    weights |= {"bias": floats(4), "split": [1, 3, 2, 16], "joined": [1, 3, 32]}
    run = {name: np.asarray(array) for name, array in run.items()}
    expected = onnxruntime_session(model_of(apart, run, weights=weights)).run(None, run)
    results = flowir.interpret(model_of(fused, run, weights=weights), **run)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-4)


def test_an_attribute_without_an_implementation_is_refused():
    nodes = "y = com.microsoft.Attention<num_heads=2, do_rotary=1>(x, w)"
    with pytest.raises(flowir.CompileError, match="Attention in y: do_rotary=1 is not supported"):
        flowir.compile(model_of(nodes, {"x": floats(1, 2, 4), "w": floats(4, 12)}))
