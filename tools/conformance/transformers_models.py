"""Architectures of transformers, built small from their configurations with random weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

Inputs = Callable[[int, int], dict[str, torch.Tensor]]
"""From a batch size and a length, which images of a fixed size leave unused."""

_VOCABULARY = 96
# A configuration gets those of these that it has.
_SMALL = {
    **dict.fromkeys("hidden_size d_model embedding_size true_hidden_size".split(), 32),
    **dict.fromkeys("intermediate_size d_ff encoder_ffn_dim decoder_ffn_dim ffn_dim".split(), 48),
    **dict.fromkeys(
        "num_hidden_layers encoder_layers decoder_layers num_decoder_layers".split(), 2
    ),
    **dict.fromkeys(
        "num_attention_heads encoder_attention_heads decoder_attention_heads".split(), 4
    ),
    **dict.fromkeys("head_dim d_kv".split(), 8),
    **dict.fromkeys("num_local_experts num_experts".split(), 4),
    "num_key_value_heads": 2,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "vocab_size": _VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "image_size": 32,
    "patch_size": 8,
    "use_cache": False,
}


def _ids(batch: int, length: int) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.randint(3, _VOCABULARY, (batch, length))}


def _text(batch: int, length: int) -> dict[str, torch.Tensor]:
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, -3:] = 0
    return _ids(batch, length) | {"attention_mask": mask}


def _answer(batch: int, length: int) -> dict[str, torch.Tensor]:
    return {"decoder_input_ids": _ids(batch, length - 4)["input_ids"]}


def _translation(batch: int, length: int) -> dict[str, torch.Tensor]:
    return _text(batch, length) | _answer(batch, length)


def _image(batch: int, _: int) -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(batch, 3, 32, 32)}


def _waves(batch: int, length: int) -> dict[str, torch.Tensor]:
    return {"input_values": torch.randn(batch, 40 * length)}


def _spectra(batch: int, length: int) -> dict[str, torch.Tensor]:
    return {"input_features": torch.randn(batch, 8, 24)} | _answer(batch, length)


@dataclass(frozen=True)
class Architecture:
    model_class: str
    inputs: Inputs
    settings: dict[str, Any] = field(default_factory=dict)

    def build(self) -> torch.nn.Module:
        model_class = getattr(transformers, self.model_class)
        usual = model_class.config_class()
        aliases = {name: usual.attribute_map.get(name, name) for name in _SMALL}
        small = {own: _SMALL[name] for name, own in aliases.items() if own in vars(usual)}
        model = model_class(model_class.config_class(**small | self.settings)).eval()
        # As they are initialized, biases and norms would do nothing, and attention next to nothing.
        for weight in model.state_dict().values():
            if weight.is_floating_point():
                spread = weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.1
                weight += torch.randn_like(weight) * spread
        return model


def _each(names: str, suffix: str, inputs: Inputs, **settings: Any) -> dict[str, Architecture]:
    return {name.lower(): Architecture(name + suffix, inputs, settings) for name in names.split()}


_STAGES = {"depths": [1, 1], "hidden_sizes": [16, 32]}
_CONVOLUTIONS = {"conv_dim": [16, 16], "conv_kernel": [10, 3], "conv_stride": [5, 2]}
_RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}
_HEADS = {"num_heads": [2, 4], "embed_dim": 16, "patch_size": 2, "window_size": 4}

ARCHITECTURES = {
    **_each("Bert Roberta Albert Electra MPNet RoFormer ConvBert", "Model", _text),
    **_each("DistilBert", "Model", _text, hidden_dim=48),
    **_each("DebertaV2", "Model", _text, **_RELATIVE),
    **_each("ModernBert", "Model", _text, local_attention=4, cls_token_id=1, sep_token_id=2),
    **_each("FNet", "Model", _ids),
    **_each("GPTNeoX Bloom Falcon Phi Phi3 Llama Qwen3 Olmo2 Cohere", "ForCausalLM", _text),
    **_each("GPT2", "LMHeadModel", _text),
    **_each("GPTJ", "ForCausalLM", _text, rotary_dim=4),
    **_each("OPT", "ForCausalLM", _text, word_embed_proj_dim=16),
    **_each("Mistral Gemma2", "ForCausalLM", _text, sliding_window=4),
    **_each("Mixtral Qwen3Moe", "ForCausalLM", _text),
    **_each("T5 Bart", "ForConditionalGeneration", _translation),
    **_each("ViT Dinov2 CLIPVision SiglipVision", "Model", _image),
    **_each("Beit", "Model", _image, use_relative_position_bias=True),
    **_each("ResNet", "Model", _image, **_STAGES),
    **_each("RegNet", "Model", _image, **_STAGES, groups_width=8),
    **_each("ConvNextV2", "Model", _image, **_STAGES, num_stages=2, patch_size=4),
    **_each("MobileNetV1", "Model", _image, depth_multiplier=0.25),
    **_each("Swin", "Model", _image, depths=[2, 1], **_HEADS),
    **_each(
        "Segformer",
        "ForSemanticSegmentation",
        _image,
        **_STAGES,
        num_encoder_blocks=2,
        num_attention_heads=[1, 2],
        decoder_hidden_size=16,
    ),
    **_each("Wav2Vec2 WavLM", "Model", _waves, **_CONVOLUTIONS, num_conv_pos_embeddings=8),
    **_each("Whisper", "Model", _spectra, num_mel_bins=8, max_source_positions=12),
    **_each(
        "Dac",
        "Model",
        lambda batch, _: {"input_values": torch.randn(batch, 1, 96)},
        encoder_hidden_size=4,
        decoder_hidden_size=16,
        downsampling_ratios=[4],
        n_codebooks=2,
        codebook_size=16,
    ),
}
