"""llama.cpp as a peer: its files for a Llama model, its own benchmark, and its formats' error."""

import copy
import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FORMATS = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}


@dataclass(frozen=True)
class Peer:
    programs: Path
    stem: Path
    format: str
    threads: int
    repeat: int

    def _run(self, program: str, *words: object) -> str:
        command = [str(word) for word in (self.programs / program, *words)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def _file(self, format: str | None = None) -> Path:
        return Path(f"{self.stem}-{format or self.format}.gguf")

    def prepare(self, model: Callable[[], Any]) -> None:
        if not self._file("F32").exists():
            _write(model(), self._file("F32"))
        if not self._file().exists():
            self._run("llama-quantize", self._file("F32"), self._file(), self.format)

    def rate(self, read: int = 0, written: int = 0, context: int = 0) -> float:
        """The median of tokens a second."""
        test = "-p", read, "-n", written, "-d", context, "-t", self.threads, "-r", self.repeat
        (result,) = json.loads(self._run("llama-bench", "-m", self._file(), *test, "-o", "json"))
        return float(np.median(result["samples_ts"]))

    def simulated(self, model: Any, tokens: list[int]) -> np.ndarray:
        """PyTorch's logits with the file's weights, and inputs rounded as its products round them.

        llama.cpp also keeps its cache in f16, which this leaves out.
        """
        import gguf
        import torch

        model, stored = copy.deepcopy(model), gguf.GGUFReader(self._file()).tensors
        kind = gguf.GGMLQuantizationType["BF16" if self.format == "BF16" else "Q8_0"]

        def rounded(_: Any, inputs: Any) -> Any:
            return torch.tensor(gguf.dequantize(gguf.quantize(inputs[0].numpy(), kind), kind))

        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.register_forward_pre_hook(rounded)
        weights = _named_weights(model)
        with torch.no_grad():
            for each in stored:
                weights[each.name].copy_(torch.tensor(gguf.dequantize(each.data, each.tensor_type)))
            return model(torch.tensor([tokens])).logits[0].numpy()


def _named_weights(model: Any) -> dict[str, Any]:
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    return {names.get_name(n, [".weight"]) or n: weight for n, weight in model.named_parameters()}


def _write(model: Any, file: Path) -> None:
    """A file to time: it has no tokenizer, and the heads keep transformers' order for rotation."""
    import gguf

    config = model.config
    if config.model_type != "llama":
        raise SystemExit(f"only Llama models are written for llama.cpp, not {config.model_type}")
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for name, weight in _named_weights(model).items():
        writer.add_tensor(name, weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
