"""The interpreter as a constant folder: what it may compute while compiling, and at what cost."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from mlir import ir

from flowir.analysis.contractions import is_sum_of_products
from flowir.interpreter import Array, Evaluator
from flowir.interpreter.affine import along_loops, is_plain
from flowir.interpreter.elements import compact
from flowir.interpreter.evaluator import RULES
from flowir.interpreter.structured import is_quick_sum
from flowir.interpreter.tensors import constant
from flowir.ir import producer, users
from flowir.ir.generics import Access, Generic
from flowir.ir.slices import RESHAPES
from flowir.ir.values import element_bytes, is_tensor
from flowir.support.dtypes import find_record

_SCALAR_OPS = {
    *(name for name in RULES if name.startswith(("arith.", "math."))),
    *("tensor.extract", "linalg.index", "cf.assert"),
}


class NotConstant(Exception):
    """The op is left to run with the program."""


def constant_of(value: ir.Value) -> Array:
    """The array of an `arith.constant`."""
    op = producer(value, "arith.constant")
    if op is None or not (is_tensor(value) or find_record(value.type)):
        raise NotConstant
    return constant(op.operation)


def constant_along_loops(array: Array, access: Access | None, loop_count: int) -> Array:
    if access is None or not is_plain(access) or not array.size:
        raise NotConstant
    return along_loops(array, access, loop_count)


class Folder(Evaluator):
    """Finds the values of ops whose operands are known, or raises `NotConstant`.

    It declines an op that would fail, and one to which generated code might give other bits.
    """

    def __init__(self, small: int = 0, keeps_narrow: bool = True) -> None:
        super().__init__()
        self.small, self.keeps_narrow = small, keeps_narrow

    def unknown(self, value: ir.Value) -> Array:
        return constant_of(value)

    def check(self, holds: Any, op: ir.Operation, cause: str) -> None:
        self.assume(holds)

    def assume(self, holds: Any) -> None:
        if holds is not True and not np.all(holds):
            raise NotConstant

    def run(self, op: ir.Operation) -> None:
        name = op.name
        if name in _SCALAR_OPS:
            self.assume(all(find_record(result.type) for result in op.results))
            return super().run(op)
        if name not in _COSTS or not all(r.type.has_static_shape for r in op.results):
            raise NotConstant
        count, sources = _COSTS[name](self, op)
        # A new array may be small, or as large as the data it comes from.
        self.assume(count <= max(self.small, sum(compact(source).size for source in sources)))
        if any(count == source.size and source.dtype != np.bool_ for source in sources):
            # Narrow weights stay narrow, so what only converts them is counted in bytes.
            width = max(element_bytes(result.type.element_type) or 0 for result in op.results)
            self.assume(count * width <= max(self.small, sum(compact(x).nbytes for x in sources)))
            if self.keeps_narrow and width > 1 and count > 1 and sources[0].itemsize == 1:
                self.assume(not _is_factor(op.results[0]))
        super().run(op)
        if name == "linalg.generic":
            for result in op.results:
                self[result] = self._shrunk(self[result])

    def _shrunk(self, array: Array) -> Array:
        """A broadcast of one element, if a small array has the same bits everywhere."""
        if (stored := compact(array)).size > self.small:
            return array
        bits = stored.view(f"u{array.itemsize}")
        is_splat = np.all(bits == bits.flat[0])
        return np.broadcast_to(np.asarray(stored.flat[0]), array.shape) if is_splat else array


def _is_factor(value: ir.Value) -> bool:
    """Whether a product reads `value`, or a view of it. It may then multiply quantized numbers."""
    for user in users(value):
        view = Generic(user) if user.name == "linalg.generic" else None
        if view and is_sum_of_products(view) and value in view.inputs:
            return True
        is_view = user.name in (*RESHAPES, "tensor.extract_slice") or (view and not view.names)
        if is_view and any(map(_is_factor, user.results)):
            return True
    return False


_Cost = tuple[int, Sequence[Array]]
"""The elements that an op would store, and the arrays that they come from."""


def _generic_cost(e: Folder, op: ir.Operation) -> _Cost:
    generic = e.view(Generic, op)
    read = {n: e[value] for n, value in enumerate(generic.operands) if generic.reads(n)}
    sizes, outputs = generic.static_sizes(), generic.maps[generic.input_count :]
    if not len(op.results) or sizes is None or 0 in sizes:
        raise NotConstant
    e.assume(all(is_plain(generic.accesses[number]) for number in read))
    if not all(output.is_permutation for output in outputs):
        # Kernels may add in any order too. A weight norm is such a sum.
        e.assume(len(outputs) == 1 and is_quick_sum(generic, sizes))
        return math.prod(generic.shapes[-1]), list(read.values())
    body = generic.body
    tables = [e[inner.operands[0]] for inner in body if inner.name == "tensor.extract"]
    loops = {inner.attributes["dim"].value for inner in body if inner.name == "linalg.index"}
    for number, source in read.items():
        lengths = zip(generic.loops[number], compact(source).shape, strict=True)
        loops.update(loop for loop, length in lengths if loop is not None and length != 1)
    return math.prod(sizes[loop] for loop in loops), [*read.values(), *tables]


def _reshape_cost(e: Folder, op: ir.Operation) -> _Cost:
    source = e[op.operands[0]]
    # Adding or dropping unit dimensions never copies.
    before, after = ([n for n in shape if n != 1] for shape in (source.shape, e.shape(op.result)))
    return 0 if before == after or compact(source).size == 1 else source.size, [source]


_COSTS: dict[str, Callable[[Folder, ir.Operation], _Cost]] = {
    "linalg.generic": _generic_cost,
    **dict.fromkeys(RESHAPES, _reshape_cost),
    "tensor.extract_slice": lambda e, op: (0, [e[op.operands[0]]]),
    "tensor.insert_slice": lambda e, op: (math.prod(e.shape(op.result)), e.all(op.operands[:2])),
    "tensor.concat": lambda e, op: (math.prod(e.shape(op.result)), e.all(op.operands)),
    "tensor.pad": lambda e, op: (math.prod(e.shape(op.result)) // 2, [e[op.operands[0]]]),
}
FOLDABLE = (*_COSTS, "tensor.extract")
