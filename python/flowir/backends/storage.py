"""Where each tensor of a function lives while a back end's code runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from flowir.backends.function import Constant, Function, Unsupported
from flowir.backends.outlining import is_free
from flowir.ir import is_pure
from flowir.ir.slices import RESHAPES, before_reshapes
from flowir.ir.values import is_tensor
from flowir.support.dtypes import byte_size
from flowir.symbolic.polynomial import Size, product, symbol

Step = tuple[Sequence[ir.Value], Sequence[ir.Value]]
"""The tensors that one step reads, and those that it writes."""


@dataclass(frozen=True)
class Pointer:
    """An address in the words of the call, plus an offset in bytes."""

    word: int
    offset: Size = 0

    @property
    def address(self) -> Size:
        return symbol(self.word) + self.offset


def row_major_strides(shape: Sequence[Size]) -> list[Size]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


class Storage:
    """Results are computed in their own buffers, and temporaries share slots of the workspace.

    Making it sets the function's `workspace_bytes`.
    """

    def __init__(self, function: Function, steps: Sequence[Step]) -> None:
        self._function = function
        self._places: dict[ir.Value, Pointer | Constant] = dict(function.constants)
        self._places |= {value: Pointer(function.word(value)) for value in function.arguments}
        written = {tensor for _, writes in steps for tensor in writes}
        self.copies: list[tuple[ir.Value, Pointer]] = []
        """Results that exist elsewhere, and must be copied to their buffers at the end."""
        for number, result in enumerate(function.results):
            buffer = Pointer(function.result_word(number))
            source = before_reshapes(result)
            if source in written and source not in self._places:
                self._places[source] = buffer
            else:
                self.copies.append((result, buffer))
        self._place_temporaries(steps)

    def __getitem__(self, tensor: ir.Value) -> Pointer | Constant:
        if before_reshapes(tensor) not in self._places:
            raise Unsupported("it needs a tensor that none of its steps computes")
        return self._places[before_reshapes(tensor)]

    def bytes_of(self, tensor: ir.Value) -> Size:
        return product(self._function.sizes.shape(tensor)) * byte_size(tensor.type.element_type)

    def _place_temporaries(self, steps: Sequence[Step]) -> None:
        touched = ([*reads, *writes] for reads, writes in steps)
        last_use = {before_reshapes(t): n for n, tensors in enumerate(touched) for t in tensors}
        slots: list[list[ir.Value]] = []
        for number, (_, writes) in enumerate(steps):
            for tensor in (tensor for tensor in writes if tensor not in self._places):
                for slot in slots:
                    if last_use[slot[-1]] < number and self._kind(slot[-1]) == self._kind(tensor):
                        slot.append(tensor)
                        break
                else:
                    slots.append([tensor])
        # With wider elements first, every slot is aligned, whatever the sizes turn out to be.
        offset: Size = 0
        for slot in sorted(slots, key=lambda slot: -self._kind(slot[0])[0]):
            self._places |= dict.fromkeys(slot, Pointer(self._function.workspace_word, offset))
            offset += self.bytes_of(slot[0])
        self._function.workspace_bytes = offset

    def _kind(self, tensor: ir.Value) -> tuple[int, Size]:
        return byte_size(tensor.type.element_type), self.bytes_of(tensor)


def needs_no_step(op: ir.Operation) -> bool:
    """Whether the readers of `op` take care of it: it is a view, a fill or scalar arithmetic."""
    computes_scalar = is_pure(op) and not any(map(is_tensor, op.results))
    return op.name in RESHAPES or computes_scalar or is_free(op)
