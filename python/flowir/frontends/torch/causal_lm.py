"""A transformers decoder as a module whose buffers are its cache."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from mlir import ir
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicLayer
from transformers.masking_utils import sdpa_mask

from flowir.errors import CompileError
from flowir.frontends.torch.decoding import appended, capped_attention
from flowir.frontends.torch.export import NAME, TRACING, WRAPPED, export
from flowir.frontends.torch.program import import_programs
from flowir.ir import new_context, symbols
from flowir.ir.state import PIECES

_CAPPED = "flowir_capped"


def import_causal_lm(model: Any, max_length: int) -> ir.Module:
    example, shapes = torch.zeros(1, 2, dtype=torch.int64), ({1: torch.export.Dim.DYNAMIC},)
    with TRACING, _decoding(model):
        decoder = _Decoder(model, max_length)
        programs = {"main": export(decoder, (example,), None, shapes)}
    module = import_programs(programs, new_context(), NAME, True, decoder.state_names())
    symbols(module)["main"].attributes[PIECES] = ir.DenseI64ArrayAttr.get([0, 1], module.context)
    return module


class _Buffers(torch.nn.Module):
    """One layer's keys and values, with room for `max_length` tokens."""

    def __init__(self, example: CacheLayerMixin, max_length: int) -> None:
        super().__init__()
        for name in ("keys", "values"):
            like = getattr(example, name)
            self.register_buffer(name, like.new_zeros(*like.shape[:-2], max_length, like.shape[-1]))


class _Layer(CacheLayerMixin):
    """Attention gets the whole of the buffers, and the model's own mask hides what is not filled.

    So a sliding window needs no other cache: it is only another mask.
    """

    is_compileable, is_sliding = True, False

    def __init__(self, buffers: Any, length: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self._length = buffers.keys, buffers.values, length
        self.is_initialized = True

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        """The buffers are there from the start."""

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys = appended(self.keys, key_states, self._length)
        self.values = appended(self.values, value_states, self._length)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length

    def get_max_length(self) -> int:
        return self.keys.shape[-2]

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_max_length(), 0


class _Decoder(torch.nn.Module):
    """Appends tokens to the cache, and gives the logits after the last and the buffers' values."""

    length: torch.Tensor

    def __init__(self, model: Any, max_length: int) -> None:
        super().__init__()
        self.add_module(WRAPPED, model)
        self.register_buffer("length", torch.zeros((), dtype=torch.int64))
        self.cache = torch.nn.ModuleList(_Buffers(each, max_length) for each in self._example())

    @property
    def model(self) -> Any:
        return getattr(self, WRAPPED)

    def state_names(self) -> list[str]:
        return ["length", *(name for name, _ in self.cache.named_buffers("cache"))]

    def _example(self) -> list[Any]:
        """The cache after one token, which shows the shapes."""
        cache, name = Cache(layer_class_to_replicate=DynamicLayer), type(self.model).__name__
        try:
            with torch.no_grad():
                self._logits(torch.zeros(1, 1, dtype=torch.int64), cache, self.length)
        except Exception as error:
            raise CompileError(
                f"{name} does not run on a cache of keys and values: {error}"
            ) from error
        if not cache.layers or not all(layer.is_initialized for layer in cache.layers):
            raise CompileError(f"{name} does not keep keys and values for each of its layers")
        return cache.layers

    def _logits(self, input_ids: torch.Tensor, cache: Cache, length: torch.Tensor) -> torch.Tensor:
        known = inspect.signature(self.model.forward).parameters
        offered = {
            "cache" if "cache" in known else "past_key_values": cache,
            "position_ids": (torch.arange(input_ids.shape[1]) + length)[None],
            "use_cache": True,
            "logits_to_keep": 1,
        }
        options = {name: value for name, value in offered.items() if name in known}
        return self.model(input_ids=input_ids, **options).logits[:, -1]

    def forward(self, input_ids: torch.Tensor) -> dict[str, Any]:
        cache = Cache(layers=[_Layer(buffers, self.length) for buffers in self.cache])
        logits = self._logits(input_ids, cache, self.length)
        filled = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return {"logits": logits, "state": [self.length + input_ids.shape[1], *filled]}


def _attend(
    module: torch.nn.Module, *operands: torch.Tensor, scaling: float, softcap: float, **unused: Any
) -> tuple[torch.Tensor, None]:
    return capped_attention(*operands, scaling, softcap).transpose(1, 2).contiguous(), None


def _mask(*args: Any, **options: Any) -> Any:
    return sdpa_mask(*args, **options | {"allow_is_causal_skip": False})


@contextmanager
def _decoding(model: Any) -> Iterator[None]:
    """Put `model` in evaluation mode, with an attention that stores no scores if it allows one."""
    config, modes = model.config, {module: module.training for module in model.modules()}
    implementation = config._attn_implementation
    try:
        if getattr(config, "attn_logit_softcapping", None) and model._supports_attention_backend:
            transformers.AttentionInterface.register(_CAPPED, _attend)
            transformers.AttentionMaskInterface.register(_CAPPED, _mask)
            config._attn_implementation = _CAPPED
        elif model._supports_sdpa:
            config._attn_implementation = "sdpa"
        model.eval()
        yield
    finally:
        config._attn_implementation = implementation
        for module, training in modes.items():
            module.training = training
