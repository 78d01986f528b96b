"""Recurrent layers as loops over time. The product with the inputs is one op, before the loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flowir.frontends import ops
from flowir.frontends.ops import Operation, Size, Tensor

Cell = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]
"""From one step's product with the inputs and the states, to the next states, output first."""


def linear(x: Tensor, weight: Tensor, *biases: Tensor | None) -> Tensor:
    """`weight` is `features x depth`. 16-bit floats are left in f32."""
    total = ops.matmul(x, weight, ops.computed_in(weight.dtype), transpose_b=True)
    given = [bias.to(total.dtype) for bias in biases if bias is not None]
    return total + sum(given[1:], given[0]) if given else total


def recur(
    inputs: Tensor,
    states: Sequence[Tensor],
    cell: Cell,
    backwards: bool = False,
    lengths: Tensor | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """Run `cell` along `time x batch x features`. Gives each step's output, and the last states.

    Past its length a sequence keeps its states, and its outputs are zero.
    """
    steps, states = inputs.shape[0], [state.to(inputs.dtype) for state in states]
    carried = [ops.empty([steps, *states[0].shape], inputs.dtype), *states]
    if 0 in carried[0].shape:
        return carried[0], carried[1:]

    def trip(number: Size, carried: list[Tensor]) -> list[Tensor]:
        outputs, *before = carried
        time = steps - 1 - number if backwards else number
        after = cell(ops.select(inputs, 0, time), before)
        output = after[0]
        if lengths is not None:
            is_running = ops.unsqueeze(lengths, 1) > time
            output = ops.where(is_running, output, 0)
            after = [ops.where(is_running, new, old) for new, old in zip(after, before)]
        return [ops.insert_slice(outputs, ops.unsqueeze(output, 0), [time, 0, 0]), *after]

    outputs, *last = ops.for_loop(steps, trip, carried)
    return outputs, last


def _gates(x: Tensor, order: str) -> dict[str, Tensor]:
    """The equal parts of the last axis, by the letters that name them."""
    width = ops.size_div(x.shape[-1], len(order))
    return {name: ops.narrow(x, -1, n * width, width) for n, name in enumerate(order)}


@dataclass(frozen=True)
class SimpleCell:
    weight: Tensor
    activation: Operation = ops.tanh

    def __call__(self, inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        return [self.activation(linear(states[0], self.weight) + inputs)]


@dataclass(frozen=True)
class GruCell:
    weight: Tensor
    bias: Tensor | None
    order: str
    """Of the gates in the weights: reset, update (z) and new. The new one is last."""
    resets_product: bool = True
    """Whether the reset gate scales the state's product, or the state before it."""
    gate: Operation = ops.sigmoid
    activation: Operation = ops.tanh

    def __call__(self, inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        (state,), given = states, _gates(inputs, self.order)
        width = state.shape[-1]

        def product(x: Tensor, first: int, count: int) -> Tensor:
            rows = 0, first * width, count * width
            bias = None if self.bias is None else ops.narrow(self.bias, *rows)
            return linear(x, ops.narrow(self.weight, *rows), bias)

        count = 3 if self.resets_product else 2
        own = _gates(product(state, 0, count), self.order[:count])
        reset, update = (self.gate(given[name] + own[name]) for name in "rz")
        recalled = reset * own["n"] if self.resets_product else product(reset * state, 2, 1)
        new = self.activation(given["n"] + recalled)
        return [ops.elementwise(lambda z, n, h: (1 - z) * n + z * h, update, new, state)]


@dataclass(frozen=True)
class LstmCell:
    weight: Tensor
    order: str
    """Of the gates in the weights: input, forget, cell (g) and output."""
    peepholes: Tensor | None = None
    """For the input, output and forget gates."""
    projection: Tensor | None = None
    forgets_as_it_learns: bool = False
    """Whether the forget gate is one less the input gate."""
    gate: Operation = ops.sigmoid
    activation: Operation = ops.tanh
    output_activation: Operation = ops.tanh

    def __call__(self, inputs: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
        state, memory = states
        sums = _gates(linear(state, self.weight) + inputs, self.order)
        peepholes = {} if self.peepholes is None else _gates(self.peepholes, "iof")

        def gate(name: str, memory: Tensor) -> Tensor:
            total = sums[name] + peepholes[name] * memory if peepholes else sums[name]
            return self.gate(total)

        learned = gate("i", memory)
        kept = 1 - learned if self.forgets_as_it_learns else gate("f", memory)
        memory = kept * memory + learned * self.activation(sums["g"])
        state = gate("o", memory) * self.output_activation(memory)
        return [state if self.projection is None else linear(state, self.projection), memory]
