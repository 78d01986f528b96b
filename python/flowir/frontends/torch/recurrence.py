"""Keep recurrent layers whole while a model is exported.

PyTorch finds their results' shapes by unrolling them, which is slow and fixes the length.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_KINDS = {getattr(torch, kind): kind for kind in ("rnn_tanh", "rnn_relu", "gru", "lstm")}

torch.library.define(
    "flowir::recurrent",
    "(str kind, Tensor input, Tensor[] initial, Tensor[] parameters, bool has_biases, int layers,"
    " float dropout, bool training, bool bidirectional, bool batch_first) -> Tensor[]",
)
RECURRENT = torch.ops.flowir.recurrent.default


@torch.library.register_fake("flowir::recurrent")
def _results(_kind: str, x: Any, initial: list[Any], *options: Any) -> list[torch.Tensor]:
    *_, bidirectional, _batch_first = options
    outputs = x.new_empty(*x.shape[:2], initial[0].shape[-1] * (2 if bidirectional else 1))
    return [outputs, *(state.new_empty(state.shape) for state in initial)]


def whole_recurrences(model: torch.nn.Module) -> AbstractContextManager[Any]:
    has_any = any(isinstance(layer, torch.nn.RNNBase) for layer in model.modules())
    return _WholeRecurrences() if has_any else nullcontext()


class _WholeRecurrences(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # A packed sequence has its batch sizes before the states, and so its flag comes later.
        is_plain = function in _KINDS and not kwargs and isinstance(args[3], bool)
        if not is_plain or torch.is_autocast_enabled("cpu"):
            return function(*args, **(kwargs or {}))
        x, initial, *rest = args
        states = [initial] if isinstance(initial, torch.Tensor) else list(initial)
        return tuple(RECURRENT(_KINDS[function], x, states, *rest))
