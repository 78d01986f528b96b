"""Build architectures of transformers small, with random weights, and compare with PyTorch.

Text models have a dynamic batch and length, and the others a dynamic batch. Each runs on two sets
of sizes. The exit status is 1 if one is wrong or crashes.
"""

import logging
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
import transformers
from harness import Record, Wrong, chosen, command_line, run_forked, shares
from torch.utils._pytree import tree_leaves

import flowir

Inputs = dict[str, torch.Tensor]

# Each is set in the configs that have it.
_SMALL = {
    **dict.fromkeys("hidden_size d_model embedding_size n_embd dim pooler_hidden_size".split(), 32),
    **dict.fromkeys("intermediate_size d_ff encoder_ffn_dim decoder_ffn_dim ffn_dim".split(), 48),
    **dict.fromkeys(
        "num_hidden_layers num_decoder_layers encoder_layers decoder_layers".split(), 1
    ),
    **dict.fromkeys(
        "num_attention_heads encoder_attention_heads decoder_attention_heads".split(), 4
    ),
    **{"num_key_value_heads": 2, "head_dim": 8, "d_kv": 8, "sliding_window": 4, "vocab_size": 99},
    **{"num_local_experts": 4, "num_experts": 4, "n_routed_experts": 4, "num_experts_per_tok": 2},
    **{"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16},
    **{"image_size": 32, "patch_size": 8, "use_cache": False},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1},
}
_STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
_WAVES = {"conv_dim": [16, 16], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
_WAVES |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
_SPECIAL: dict[str, dict[str, Any]] = {
    "gpt_neo": {"attention_types": [[["local"], 1]], "window_size": 4},
    "gptj": {"rotary_dim": 4},
    "opt": {"word_embed_proj_dim": 32},
    "deepseek_v2": {"first_k_dense_replace": 0, "kv_lora_rank": 8, "q_lora_rank": 8}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8, "num_key_value_heads": 4},
    "resnet": _STAGES | {"embedding_size": 8},
    "regnet": _STAGES | {"embedding_size": 8, "groups_width": 4},
    "convnext": _STAGES | {"num_stages": 2, "patch_size": 4},
    "convnextv2": _STAGES | {"num_stages": 2, "patch_size": 4},
    "swin": {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4, "patch_size": 4},
    "poolformer": _STAGES | {"num_encoder_blocks": 2},
    "segformer": _STAGES | {"num_encoder_blocks": 2, "num_attention_heads": [1, 2]},
    "yolos": {"image_size": [48, 40], "num_detection_tokens": 3},
    "wav2vec2": _WAVES,
    "hubert": _WAVES,
    "wavlm": _WAVES,
    "whisper": {"num_mel_bins": 8, "max_source_positions": 10},
}


def _text(batch: int, length: int) -> Inputs:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -2:] = 0
    return {"input_ids": torch.randint(3, 99, mask.shape), "attention_mask": mask}


def _translation(batch: int, length: int) -> Inputs:
    return _text(batch, length) | {"decoder_input_ids": torch.randint(3, 99, (batch, length - 2))}


def _speech(batch: int, length: int) -> Inputs:
    ids = torch.randint(3, 99, (batch, length))
    return {"input_features": torch.randn(batch, 8, 20), "decoder_input_ids": ids}


_KINDS: dict[Callable[[int, int], Inputs], str] = {
    _text: """bert roberta distilbert albert electra deberta-v2 mpnet roformer convbert modernbert
    gpt2 gpt_neo gpt_neox gptj opt bloom falcon mpt llama mistral qwen3 gemma2 gemma3_text phi phi3
    olmo2 starcoder2 cohere mixtral qwen2_moe gpt_oss deepseek_v2""",
    _translation: "t5 bart marian",
    _speech: "whisper",
    lambda batch, _: {"pixel_values": torch.randn(batch, 3, 32, 32)}: """vit beit dinov2 yolos
    clip_vision_model siglip_vision_model swin resnet regnet convnext convnextv2 poolformer
    segformer""",
    lambda batch, _: {"input_values": torch.randn(batch, 200)}: "wav2vec2 hubert wavlm",
}
ARCHITECTURES = {name: inputs for inputs, names in _KINDS.items() for name in names.split()}


def build(name: str) -> torch.nn.Module:
    usual = transformers.AutoConfig.for_model(name)
    known = {*vars(usual), *usual.attribute_map}
    small = {usual.attribute_map.get(key, key): n for key, n in _SMALL.items() if key in known}
    config = transformers.AutoConfig.for_model(name, **small | _SPECIAL.get(name, {}))
    model = transformers.AutoModel.from_config(config).eval()
    for weight in model.parameters():  # Zero biases and small weights would hide faults.
        weight += torch.randn_like(weight) * 0.1
    return model


@torch.no_grad()
def check(name: str) -> None:
    torch.manual_seed(0)
    model, runs = build(name), [ARCHITECTURES[name](*sizes) for sizes in ((2, 7), (3, 12))]
    shapes = {
        key: [
            torch.export.Dim.AUTO if a != b else None for a, b in zip(x.shape, runs[1][key].shape)
        ]
        for key, x in runs[0].items()
    }
    try:
        source = flowir.from_torch(model, runs[0], shapes)
    except flowir.CompileError as error:  # Its cause may be one of torch.export's own.
        raise flowir.CompileError(str(error)[:600]) from None
    executable = flowir.compile(source, threads=1)
    for inputs in runs:
        found, expected = tree_leaves(executable(**inputs)), tree_leaves(model(**inputs))
        for got, want in zip(map(torch.from_numpy, found), expected, strict=True):
            if got.shape != want.shape:
                raise Wrong(f"the shape is {list(got.shape)}, not {list(want.shape)}")
            if not (error := (got - want).abs().max() / want.abs().max()) <= 1e-4:
                raise Wrong(f"the error is {error:.2g} of the largest element")


def main() -> int:
    options, record = command_line(__doc__, "gpt*").parse_args(), Record("transformers")
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    names = [name for name in ARCHITECTURES if not (options.failed and name in record.passed)]
    for outcome in run_forked(chosen(names, options), check):
        record.add(outcome)
    print(shares(record.outcomes))
    return record.exit_status


if __name__ == "__main__":
    sys.exit(main())
