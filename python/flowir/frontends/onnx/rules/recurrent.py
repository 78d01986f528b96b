"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Node, apply, chosen, rule
from flowir.frontends.ops import Operation, Scalar, Tensor, Unsupported
from flowir.frontends.ops.recurrence import Cell, GruCell, LstmCell, SimpleCell, linear, recur

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], Sequence[str]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, ["alpha", "beta"]),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: ops.tanh(x * beta) * alpha, ["alpha", "beta"]),
    "hardsigmoid": (partial(apply, "HardSigmoid"), ["alpha", "beta"]),
    **{n.lower(): (partial(apply, n), ["alpha"]) for n in ("LeakyRelu", "ThresholdedRelu", "Elu")},
    **{n.lower(): (partial(apply, n), []) for n in "Relu Tanh Sigmoid Softsign Softplus".split()},
}


def _activation(name: str, parameters: dict[str, Iterator[float]]) -> Operation:
    """Only an activation that has an alpha or a beta takes the next from its list."""
    function, taken = chosen("activations", name.lower(), _ACTIVATIONS)
    given = {key: value for key in taken if (value := next(parameters[key], None)) is not None}
    return partial(function, **given)


@dataclass(frozen=True)
class _Direction:
    """The weights of one direction."""

    input: Tensor
    state: Tensor
    biases: Sequence[Tensor | None]
    peepholes: Tensor | None


def _cell(
    op: str, weights: _Direction, functions: Sequence[Operation], clip: float | None, variant: bool
) -> tuple[Cell, Sequence[Tensor | None]]:
    """The cell, and the biases that go with the inputs' product."""

    def clipped(function: Operation) -> Operation:
        return function if clip is None else lambda x: function(ops.clamp(x, -clip, clip))

    gates = [clipped(function) for function in functions[:2]]
    if op == "RNN":
        return SimpleCell(weights.state, gates[0]), weights.biases
    if op == "GRU":
        return GruCell(weights.state, weights.biases[1], "zrn", variant, *gates), weights.biases[:1]
    own = gates[0], gates[1], functions[2]
    return LstmCell(weights.state, "iofg", weights.peepholes, None, variant, *own), weights.biases


@rule("RNN", "GRU", "LSTM")
def recurrent(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    node: Node,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor]:
    directions, defaults = (
        chosen("direction", direction, _DIRECTIONS),
        _DEFAULT_ACTIVATIONS[node.op],
    )
    if not x.rank == w.rank == r.rank == 3:
        raise Unsupported("its input and its weights must have rank 3")
    if node.op != "LSTM" and (initial_c is not None or peepholes is not None):
        raise Unsupported("only an LSTM has a cell state and peepholes")
    batch_first, width = chosen("layout", layout, {0: False, 1: True}), r.shape[2]
    ops.require_equal(width, hidden_size or width, "hidden_size does not fit the weights")
    for weight in (w, r):
        ops.require_equal(weight.shape[0], len(directions), "the weights do not fit the direction")
        ops.require_equal(
            weight.shape[1], _GATES[node.op] * width, "the weights lack a gate's rows"
        )
    names = activations or defaults * len(directions)
    if len(names) < len(defaults) * len(directions):
        raise Unsupported(f"it needs {len(defaults)} activations for each direction")
    parameters = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    functions = [_activation(name, parameters) for name in names]
    x = ops.move_axis(x, 1, 0) if batch_first else x
    lengths = None if lengths is None else _checked(lengths, x)

    def run(number: int, backwards: bool) -> list[Tensor]:
        def own(all: Tensor) -> Tensor:
            return ops.select(all, 0, number)

        def state(given: Tensor | None) -> Tensor:
            if given is None:
                return ops.full([x.shape[1], width], 0, x.dtype)
            return ops.expand(ops.select(given, int(batch_first), number), [x.shape[1], width])

        halves = None if bias is None else ops.reshape(own(bias), [2, w.shape[1]])
        biases = [None if halves is None else ops.select(halves, 0, half) for half in (0, 1)]
        weights = _Direction(own(w), own(r), biases, None if peepholes is None else own(peepholes))
        variant = bool(input_forget or linear_before_reset)
        cell, first = _cell(node.op, weights, functions[number * len(defaults) :], clip, variant)
        states = list(map(state, [initial_h, initial_c] if node.op == "LSTM" else [initial_h]))
        y, last = recur(linear(x, weights.input, *first), states, cell, backwards, lengths)
        if lengths is not None:  # As in ONNX Runtime, an empty sequence ends with zeros.
            last = [ops.where(ops.unsqueeze(lengths, 1) > 0, each, 0) for each in last]
        return [each.to(x.dtype) for each in (y, *last)]

    y, *last = zip(*(run(*each) for each in enumerate(directions)))
    outputs = ops.move_axis(ops.stack(y, 1), 2, 0) if batch_first else ops.stack(y, 1)
    return [outputs, *(ops.stack(each, int(batch_first)) for each in last)]


def _checked(lengths: Tensor, x: Tensor) -> Tensor:
    def length(given: Scalar) -> Scalar:
        given = given.to(ops.I64)
        ops.check((given >= 0) & (given <= x.shape[0]), "a sequence's length is out of range")
        return given

    return ops.elementwise(length, ops.reshape(lengths, [x.shape[1]]))
