"""`from_causal_lm` on small models of each family, against transformers without a cache."""

import numpy as np
import pytest
import torch
import transformers

import flowir
from flowir.debug.interpret import call, chosen_signature
from flowir.interpreter import Evaluator
from flowir.runtime import allocation_stats

SMALL = {"vocab_size": 90, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GATED = {"intermediate_size": 48, "num_key_value_heads": 2}
WINDOW = {**GATED, "head_dim": 16, "sliding_window": 4}
FAMILIES = {
    "llama": GATED,
    "qwen3": {**GATED, "head_dim": 8},
    "gemma2": {**WINDOW, "layer_types": ["sliding_attention"], "attn_logit_softcapping": 0.5},
    "gemma3_text": {**WINDOW, "layer_types": ["sliding_attention", "full_attention"]},
    "phi": {"intermediate_size": 48},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "gpt_neox": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
}
TOKENS = np.random.default_rng(0).integers(0, 90, (1, 16))


def small_model(family, **options):
    torch.manual_seed(0)
    settings = SMALL | FAMILIES[family] | options
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **settings)
    )
    for weight in model.parameters():  # Large enough that attention is not uniform.
        torch.nn.init.normal_(weight, std=0.3)
    return model


def check(executable, model, state, ends):
    with torch.no_grad():
        expected = model.eval()(torch.tensor(TOKENS), use_cache=False).logits.numpy()
    for start, end in zip(ends, ends[1:]):
        actual = executable(TOKENS[:, start:end], state=state)
        np.testing.assert_allclose(actual, expected[:, end - 1], atol=2e-5 * abs(expected).max())


def interpreted(module):
    """Like an executable on its own state. Compiling would take three times as long."""
    signature, evaluator = chosen_signature(module.operation, None), Evaluator(module.operation)

    def run(tokens, state):
        with module.context:
            return call(evaluator, signature, [tokens])[0]

    return run


@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_families(family):
    model = small_model(family, num_hidden_layers=2 if family == "gemma3_text" else 1)
    source = flowir.from_causal_lm(model, max_length=16)
    run = flowir.compile(source, threads=2) if family == "gemma2" else interpreted(source)
    check(run, model, None, [0, 5, 6, 8, 15, 16])


@pytest.fixture(scope="module")
def llama():
    model = small_model("llama", attn_implementation="eager", attention_dropout=0.5)
    executable = flowir.compile(flowir.from_causal_lm(model, max_length=16), threads=2)
    assert model.training and model.config._attn_implementation == "eager"
    return executable, model


def test_a_call_that_fails_leaves_the_cache_as_it_was(llama):
    executable, model = llama
    state = executable.new_state()
    check(executable, model, state, [0, 1, 10])
    for tokens, cause in [
        (TOKENS[:, :7], "max_length is 16"),
        (TOKENS[:, :0], "at least"),
        (np.array([[1, 90]]), "out of range"),
    ]:
        with pytest.raises((flowir.ExecutionError, ValueError), match=cause):
            executable(tokens, state=state)
    check(executable, model, state, [10, 11, 16])


def test_a_token_takes_few_dispatches_and_no_allocation(llama):
    executable, _ = llama
    report = executable.report()["functions"]["main"]
    assert report["heap_allocations"] == 0 and report["dispatches"] <= 2 * 6 + 8
    state, before = executable.new_state(), allocation_stats()["allocations"]
    for token in range(4):
        executable(input_ids=np.array([[token]]), state=state)
    assert allocation_stats()["allocations"] == before
    assert "model.norm, lm_head" in [kernel["layers"] for kernel in executable._artifact.kernels]


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="transformers"):
        flowir.from_causal_lm(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="max_length"):
        flowir.from_causal_lm(small_model("gpt2"), max_length=0)
    config = transformers.MambaConfig(vocab_size=90, hidden_size=32, num_hidden_layers=1)
    with pytest.raises(flowir.CompileError, match="keys and values"):
        flowir.from_causal_lm(transformers.MambaForCausalLM(config))


def test_a_long_prompt_fits_a_memory_limit():
    model = small_model("llama", num_hidden_layers=1, intermediate_size=2048)
    source, limit = flowir.from_causal_lm(model, max_length=16), 100_000
    executable = flowir.compile(source, threads=2, memory_limit=limit)
    assert executable.report()["functions"]["main"]["workspace_bytes"] <= limit < 16 * 2048 * 4
    state = executable.new_state()
    with pytest.raises(flowir.ExecutionError, match="the cache would overflow"):
        executable(np.zeros((1, 17), np.int64), state=state)
    check(executable, model, state, [0, 15, 16])
