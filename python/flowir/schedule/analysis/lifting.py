"""From values to expressions, and back."""

from collections.abc import Callable, Iterable
from math import prod

from mlir import ir
from mlir.dialects import arith

from flowir.analysis.shapes import result_size
from flowir.ir import build, constant_value, defining_op
from flowir.ir.slices import dynamic_part, static_part
from flowir.schedule.analysis.expressions import Atom, Call, Expr, Leaf, call, expr
from flowir.schedule.analysis.structure import loop_of

DIMS = ("memref.dim", "tensor.dim")
CASTS = ("arith.index_cast", "arith.index_castui")
RENAMINGS = ("memref.cast", "bufferization.to_buffer", "bufferization.to_tensor")

_MAX_DEPTH = 48
_INDEX_LIMIT = 2**63
_DIM_LIMIT = 2**48  # No address space has room for more elements.
# After other ops a size stays a `dim`, which unlike its formula is known to be small and natural.
_SIZED_BY_OPERANDS = ("memref.alloc", "memref.alloca", "tensor.empty", "memref.subview")


class Lifter:
    """Gives the expression that a value computes. It must not outlive a change to the IR.

    `is_stable(load)` says whether a load gives equal results for equal indices; any other load
    is a leaf. With `exact`, so is a sum or product that might wrap around.
    """

    def __init__(
        self, is_stable: Callable[[ir.Operation], bool] = lambda load: False, exact: bool = False
    ) -> None:
        self._is_stable = is_stable
        self._exact = exact
        self._known: dict[ir.Value, Expr] = {}
        self._depth = 0

    def __call__(self, value: ir.Value | int) -> Expr:
        if isinstance(value, int):
            return expr(value)
        if value not in self._known:
            self._depth += 1
            lifted = self._lift(value) if self._depth < _MAX_DEPTH else None
            self._known[value] = lifted or expr(value)
            self._depth -= 1
        return self._known[value]

    def dims(self, buffer: ir.Value) -> list[Expr]:
        return [self._dim(buffer, axis) for axis in range(buffer.type.rank)]

    def _dim(self, buffer: ir.Value, axis: int) -> Expr:
        """The size of a memref or tensor along `axis`, in terms of where that size came from."""
        if isinstance(buffer.type, ir.MemRefType | ir.RankedTensorType):
            if not 0 <= axis < buffer.type.rank:
                return call("memref.dim", expr(buffer), axis)
            if not buffer.type.is_dynamic_dim(axis):
                return expr(buffer.type.get_dim_size(axis))
        op = defining_op(buffer)
        if op is not None and op.name in RENAMINGS:
            return self._dim(op.operands[0], axis)
        if op is not None and op.name in _SIZED_BY_OPERANDS:
            if size := result_size(buffer, axis, self._dim, self):
                return size
        is_tensor = isinstance(buffer.type, ir.RankedTensorType | ir.UnrankedTensorType)
        return call("tensor.dim" if is_tensor else "memref.dim", expr(buffer), axis)

    def _lift(self, value: ir.Value) -> Expr | None:
        op = defining_op(value)
        if op is None or len(op.results) != 1 or isinstance(value.type, ir.ShapedType):
            return None
        if isinstance(value.type, ir.IndexType):
            if op.name == "arith.constant":
                return expr(int(constant_value(value) or 0))
            if op.name in DIMS and (axis := self(op.operands[1]).constant) is not None:
                return self._dim(op.operands[0], axis)
            if op.name in ("arith.addi", "arith.subi", "arith.muli"):
                left, right = map(self, op.operands)
                if op.name == "arith.muli":
                    result = left * right
                else:
                    result = left + right if op.name == "arith.addi" else left - right
                return None if self._exact and self._magnitude(result) >= _INDEX_LIMIT else result
        is_arithmetic = op.name.startswith(("arith.", "math."))
        if not is_arithmetic and not (op.name == "memref.load" and self._is_stable(op)):
            return None
        attributes = tuple(op.attributes.items())
        return expr(Call(op.name, tuple(map(self, op.operands)), value.type, attributes))

    def _magnitude(self, expression: Expr) -> int:
        terms = expression.terms.items()
        return sum(abs(n) * prod(map(self._atom_magnitude, atoms)) for atoms, n in terms)

    def _atom_magnitude(self, atom: Atom) -> int:
        if isinstance(atom, Leaf):
            loop = loop_of(atom.value)
            if loop is None or "unsignedCmp" in loop.attributes:
                return _INDEX_LIMIT
            return max(self._magnitude(self(bound)) for bound in loop.operands[:2])
        if atom.name in DIMS:
            return _DIM_LIMIT
        if atom.name in CASTS and (source := atom.arguments[0].atom):
            type = source.value.type if isinstance(source, Leaf) else source.type
            return 2**type.width if isinstance(type, ir.IntegerType) else _INDEX_LIMIT
        if atom.name in ("arith.minsi", "arith.maxsi"):
            return max(map(self._magnitude, atom.arguments))
        if atom.name == "arith.remui" and (atom.arguments[1].constant or 0) > 0:
            return atom.arguments[1].constant_term
        if atom.name == "arith.divui" and _is_size(atom.arguments[0]):
            return self._magnitude(atom.arguments[0])
        return _INDEX_LIMIT


def _is_size(expression: Expr) -> bool:
    """Whether an expression is plainly not negative."""

    def is_size(atom: Atom) -> bool:
        if isinstance(atom, Leaf):
            loop = loop_of(atom.value)
            return loop is not None and constant_value(loop.operands[0]) == 0
        if atom.name == "arith.maxsi":
            return any(map(_is_size, atom.arguments))
        return atom.name in DIMS

    return all(n > 0 for n in expression.terms.values()) and all(map(is_size, expression.atoms()))


class Emitter:
    """Builds the ops that compute expressions, at the current insertion point.

    It reuses what it has built, so one emitter serves one place.
    """

    def __init__(self) -> None:
        self._built: dict[Expr, ir.Value] = {}

    def __call__(self, expression: Expr | int) -> ir.Value:
        expression = expr(expression)
        if expression not in self._built:
            atom = expression.atom
            self._built[expression] = self._atom(atom) if atom else self._sum(expression)
        return self._built[expression]

    def all(self, expressions: Iterable[Expr]) -> list[ir.Value]:
        return [self(expression) for expression in expressions]

    def mixed(self, expressions: Iterable[Expr]) -> tuple[list[ir.Value], list[int]]:
        """A list as MLIR's ops hold one: its values, and its numbers with a mark for each value."""
        parts = [self(part) if part.constant is None else part.constant for part in expressions]
        return dynamic_part(parts), static_part(parts)

    def compare(self, predicate: str, left: Expr | int, right: Expr | int) -> ir.Value:
        return arith.cmpi(arith.CmpIPredicate[predicate], self(left), self(right))

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Leaf):
            return atom.value
        operands = self.all(atom.arguments)
        return ir.Operation.create(atom.name, [atom.type], operands, dict(atom.attributes)).result

    def _sum(self, expression: Expr) -> ir.Value:
        offset = expression.constant_term
        if not expression.factors:
            return build.index(offset)
        result = None
        for atom, factor in expression.factors.items():
            term = self(expr(atom))
            if factor == -1 and result is not None:
                result = arith.subi(result, term)
                continue
            if factor != 1:
                term = arith.muli(term, self(factor))
            result = term if result is None else arith.addi(result, term)
        return arith.addi(result, self(offset)) if offset else result


def all_of(conditions: Iterable[ir.Value]) -> ir.Value:
    """The conjunction of `i1` values."""
    result = None
    for condition in conditions:
        result = condition if result is None else arith.andi(result, condition)
    return build.constant(1, ir.IntegerType.get_signless(1)) if result is None else result
