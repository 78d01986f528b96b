"""Transcribe a WAV file of English speech with Whisper, from one artifact with two functions.

`encode` listens to 30 seconds and leaves what it heard in the state, and `decode` reads that.
It needs flowir[torch], transformers and SciPy, and downloads the model (150 MB) from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor
from transformers.cache_utils import Cache, DynamicLayer, EncoderDecoderCache, StaticLayer

import flowir

MODEL = "openai/whisper-tiny"
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
RATE, SECONDS, MOST_TOKENS = 16000, 30, 448


class KeysAndValues(torch.nn.Module):
    def __init__(self, attention, length):
        super().__init__()
        for name in ("keys", "values"):
            self.register_buffer(
                name, torch.zeros(1, attention.num_heads, length, attention.head_dim)
            )

    def lend_to(self, layer, **fields):
        """Make one layer of a transformers cache work on these buffers."""
        vars(layer).update(keys=self.keys, values=self.values, is_initialized=True, **fields)
        return layer


class Transcriber(torch.nn.Module):
    def __init__(self, whisper):
        super().__init__()
        self.whisper, layers = whisper, whisper.model.decoder.layers
        frames = whisper.config.max_source_positions
        self.heard = torch.nn.ModuleList(KeysAndValues(x.encoder_attn, frames) for x in layers)
        self.said = torch.nn.ModuleList(KeysAndValues(x.self_attn, MOST_TOKENS) for x in layers)
        self.register_buffer("length", torch.tensor(0))

    def encode(self, features):
        sound = self.whisper.model.encoder(features).last_hidden_state
        for layer, heard in zip(self.whisper.model.decoder.layers, self.heard, strict=True):
            attention = layer.encoder_attn
            for buffer, project in (
                (heard.keys, attention.k_proj),
                (heard.values, attention.v_proj),
            ):
                buffer.copy_(project(sound).unflatten(2, (attention.num_heads, -1)).transpose(1, 2))
        self.length.zero_()

    def decode(self, tokens):
        """The token that most likely follows. The argmax joins the product with the vocabulary."""
        said = [
            each.lend_to(StaticLayer(MOST_TOKENS), cumulative_length=self.length + 0, device="cpu")
            for each in self.said
        ]
        heard = [each.lend_to(DynamicLayer()) for each in self.heard]
        hidden = self.whisper.model.decoder(
            tokens,
            encoder_hidden_states=torch.empty(0),  # Its keys and values are in the cache.
            cache=EncoderDecoderCache(Cache(layers=said), Cache(layers=heard)),
            use_cache=True,
        ).last_hidden_state
        self.length += tokens.shape[1]
        return (self.whisper.proj_out(hidden[:, -1]) + self.forbidden).argmax(-1, keepdim=True)


def compile_transcriber(whisper, forbidden_tokens=()):
    model, config = Transcriber(whisper).eval(), whisper.config
    model.forbidden = torch.zeros(config.vocab_size)
    model.forbidden[list(forbidden_tokens)] = -torch.inf
    entries = {
        "encode": (torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions),),
        "decode": (torch.zeros(1, len(PROMPT), dtype=torch.int64),),
    }
    shapes = {"decode": ({1: torch.export.Dim.DYNAMIC},)}
    return flowir.compile(flowir.from_torch(model, entries=entries, dynamic_shapes=shapes))


def read_wav(path):
    """One channel, from -1 to 1, at the model's rate."""
    rate, samples = wavfile.read(path)
    if samples.dtype.kind != "f":
        limits = np.iinfo(samples.dtype)
        samples = np.interp(samples, [limits.min, limits.max], [-1, 1])
    return resample_poly(samples.reshape(len(samples), -1).mean(1), RATE, rate)


def transcribe(executable, processor, samples):
    tokenizer, state = processor.tokenizer, executable.new_state()
    for start in range(0, len(samples), RATE * SECONDS):
        piece = samples[start : start + RATE * SECONDS]
        features = processor(piece, sampling_rate=RATE, return_tensors="np").input_features
        executable["encode"](features, state=state)
        tokens, text = np.array([tokenizer.convert_tokens_to_ids(PROMPT)]), []
        while len(PROMPT) + len(text) < MOST_TOKENS and tokenizer.eos_token_id not in text:
            tokens = executable["decode"](tokens, state=state)
            text.append(tokens.item())
        yield tokenizer.decode(text, skip_special_tokens=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", type=Path)
    parser.add_argument("--artifact", type=Path, default=Path("whisper-tiny.flowir"))
    options = parser.parse_args()
    samples = read_wav(options.wav)
    if not options.artifact.exists():
        whisper = WhisperForConditionalGeneration.from_pretrained(MODEL)
        forbidden = GenerationConfig.from_pretrained(MODEL).suppress_tokens
        compile_transcriber(whisper, forbidden).save(options.artifact)
    processor = WhisperProcessor.from_pretrained(MODEL)
    for text in transcribe(flowir.load(options.artifact), processor, samples):
        print(text)


if __name__ == "__main__":
    main()
