"""`nn.RNN`, `nn.GRU` and `nn.LSTM`, as loops. PyTorch's own decompositions would unroll them."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from flowir.frontends import ops
from flowir.frontends.ops import Tensor, random
from flowir.frontends.ops.recurrence import Cell, GruCell, LstmCell, SimpleCell, linear, recur
from flowir.frontends.torch.recurrence import RECURRENT
from flowir.frontends.torch.registry import aten, rule

Biases = Sequence[Tensor | None]
CellMaker = Callable[[Tensor, Biases, Tensor | None], tuple[Cell, Biases]]
"""From the state's weights, both biases and the projection: a cell, and the inputs' biases."""


def _layers(
    make_cell: CellMaker,
    x: Tensor,
    initial: Tensor | list[Tensor],
    parameters: list[Tensor],
    has_biases: bool,
    *options: Any,
) -> list[Tensor]:
    layers, dropout, training, bidirectional, batch_first = options
    initial = [initial] if isinstance(initial, Tensor) else list(initial)
    projects = initial[0].shape[-1] != initial[-1].shape[-1]
    weights: Iterator[Tensor] = iter(parameters)
    x, last_states = ops.move_axis(x, 1, 0) if batch_first else x, list[list[Tensor]]()

    def run(x: Tensor, backwards: bool) -> Tensor:
        of_input, of_state = next(weights), next(weights)
        biases: Biases = [next(weights) if has_biases else None for _ in range(2)]
        cell, biases = make_cell(of_state, biases, next(weights) if projects else None)
        states = [ops.select(each, 0, len(last_states)) for each in initial]
        y, last = recur(linear(x, of_input, *biases), states, cell, backwards)
        last_states.append(last)
        return y.to(x.dtype)

    for layer in range(layers):
        if layer and training and dropout:
            x, _ = random.dropout(x, dropout)
        x = ops.concat([run(x, backwards) for backwards in (False, True)[: 1 + bidirectional]], 2)
    outputs = ops.move_axis(x, 0, 1) if batch_first else x
    return [outputs, *(ops.stack(each, 0) for each in zip(*last_states))]


_CELLS: dict[str, CellMaker] = {
    "rnn_tanh": lambda weight, biases, _: (SimpleCell(weight, ops.tanh), biases),
    "rnn_relu": lambda weight, biases, _: (SimpleCell(weight, ops.relu), biases),
    "gru": lambda weight, biases, _: (GruCell(weight, biases[1], "rzn"), biases[:1]),
    "lstm": lambda weight, biases, out: (LstmCell(weight, "ifgo", projection=out), biases),
}

for _kind, _make_cell in _CELLS.items():
    rule(getattr(aten, _kind).input)(partial(_layers, _make_cell))


@rule(RECURRENT)
def recurrent(kind: str, *arguments: Any) -> list[Tensor]:
    return _layers(_CELLS[kind], *arguments)
