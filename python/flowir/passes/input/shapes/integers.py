"""Follow integer arithmetic into `Sizes`, and simplify what the known facts decide."""

from collections import ChainMap

from mlir import ir
from mlir.dialects import arith

from flowir.ir import build, constant_value, defining_op
from flowir.ir.tensor_ops import index_cast
from flowir.passes.input.shapes.sizes import Sizes, is_size
from flowir.symbolic.facts import ANY, Range
from flowir.symbolic.polynomial import Size, exact_quotient

_Predicate = arith.CmpIPredicate
_DIVISIONS = ("arith.divsi", "arith.divui", "arith.floordivsi", "arith.ceildivsi")
_CASTS = ("arith.index_cast", "arith.index_castui", "arith.extsi", "arith.extui")
# For each order: whether it swaps its operands to read "less", is strict, and is signed.
_ORDERS = {
    _Predicate.slt: (False, True, True),
    _Predicate.sle: (False, False, True),
    _Predicate.sgt: (True, True, True),
    _Predicate.sge: (True, False, True),
    _Predicate.ult: (False, True, False),
    _Predicate.ule: (False, False, False),
    _Predicate.ugt: (True, True, False),
    _Predicate.uge: (True, False, False),
}


class Integers:
    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self.facts = sizes, sizes.facts
        self.asserted: ChainMap[ir.Value, bool] = ChainMap()

    def visit(self, op: ir.Operation) -> ir.Value | None:
        """Take note of an `arith` op. Returns a simpler value for its result, if there is one."""
        name, operands, result = op.name, list(op.operands), op.results[0]
        if name == "arith.cmpi":
            outcome = self.decide(result)
            return None if outcome is None else build.constant(outcome, result.type)
        if not is_size(result) or not operands:
            return None
        if name == "arith.select":
            return self._select(op, *operands)
        if name in _CASTS:
            self._cast(op, operands[0])
        if len(operands) != 2 or len(op.results) != 1:
            return None
        a, b = map(self.sizes.of, operands)
        if name in ("arith.addi", "arith.subi", "arith.muli"):
            self._polynomial(result, name, a, b)
        elif name in ("arith.minsi", "arith.maxsi"):
            return self._extreme(result, name == "arith.minsi", *operands)
        elif name in _DIVISIONS:
            return self._divide(result, name, a, b)
        else:
            self.sizes.define_opaque(result, (name, a, b), self._range(name, a, b))
        return None

    def decide(self, condition: ir.Value) -> bool | None:
        """The value of an `i1`, if it is certain."""
        if condition in self.asserted:
            return True
        if (known := constant_value(condition)) is not None:
            return bool(known)
        if (comparison := self._comparison(condition)) is None:
            return None
        predicate, a, b = comparison
        facts = self.facts
        if predicate not in _ORDERS:
            if facts.equal(a, b) or facts.less(a, b) or facts.less(b, a):
                return facts.equal(a, b) == (predicate == _Predicate.eq)
            return None
        swap, strict, signed = _ORDERS[predicate]
        a, b = (b, a) if swap else (a, b)
        if not signed and min(facts.range(a)[0], facts.range(b)[0]) < 0:
            return None
        holds, fails = (facts.less, facts.at_most) if strict else (facts.at_most, facts.less)
        return True if holds(a, b) else False if fails(b, a) else None

    def assume(self, condition: ir.Value) -> None:
        """Record that `condition` is true from here on."""
        self.asserted[condition] = True
        if (comparison := self._comparison(condition)) is None:
            return
        predicate, a, b = comparison
        if predicate == _Predicate.eq:
            self.facts.learn_equal(a, b)
        elif predicate in _ORDERS:
            swap, strict, signed = _ORDERS[predicate]
            if signed:
                self.facts.learn_at_most(*((b, a) if swap else (a, b)), gap=strict)

    def _comparison(self, condition: ir.Value) -> tuple[arith.CmpIPredicate, Size, Size] | None:
        op = defining_op(condition)
        if op is None or op.name != "arith.cmpi" or not is_size(op.operands[0]):
            return None
        a, b = map(self.sizes.of, op.operands)
        return _Predicate(op.attributes["predicate"].value), a, b

    def _polynomial(self, result: ir.Value, name: str, a: Size, b: Size) -> None:
        size = a + b if name == "arith.addi" else a - b if name == "arith.subi" else a * b
        # Repeated products, as in a hash, would grow without end.
        if isinstance(size, int) or (
            len(size.terms) <= 8
            and all(len(m) <= 6 and abs(f) < 2**63 for m, f in size.terms.items())
        ):
            self.sizes.define(result, size)

    def _cast(self, op: ir.Operation, source: ir.Value) -> None:
        if is_size(source):
            return self.sizes.define(op.result, self.sizes.of(source))
        count = 2**source.type.width
        low = 0 if op.name.endswith("ui") else -count // 2
        if (known := constant_value(source)) is not None:
            self.sizes.define(op.result, (int(known) - low) % count + low)
        elif count < 2**64:
            self.sizes.define_opaque(op.result, (op.name, source), (low, low + count - 1))

    def _select(
        self, op: ir.Operation, condition: ir.Value, first: ir.Value, second: ir.Value
    ) -> ir.Value | None:
        if (outcome := self.decide(condition)) is not None:
            return first if outcome else second
        x, y = self.sizes.of(first), self.sizes.of(second)
        comparison = self._comparison(condition)
        if x == y:
            return second
        if comparison is not None and comparison[0] == _Predicate.eq:
            _, a, b = comparison
            # Where the condition holds the two are equal. The second case is how a broadcast
            # reads an index below `a`: `a == 1 ? 0 : index`.
            if x - y in (a - b, b - a):
                return second
            if (x, b) == (0, 1) and self.facts.at_most(0, y) and self.facts.less(y, a):
                return second
        ends = [*self.facts.range(x), *self.facts.range(y)]
        self.sizes.define_opaque(op.result, (comparison or condition, x, y), (min(ends), max(ends)))
        return None

    def _extreme(
        self, result: ir.Value, is_minimum: bool, first: ir.Value, second: ir.Value
    ) -> ir.Value | None:
        a, b = self.sizes.of(first), self.sizes.of(second)
        if self.facts.at_most(a, b):
            return first if is_minimum else second
        if self.facts.at_most(b, a):
            return second if is_minimum else first
        low, high = map(min if is_minimum else max, self.facts.range(a), self.facts.range(b))
        self.sizes.define_opaque(result, (is_minimum, a, b), (low, high))
        for operand in (a, b):
            pair = self.sizes.of(result), operand
            self.facts.learn_at_most(*(pair if is_minimum else pair[::-1]))
        return None

    def _divide(self, result: ir.Value, name: str, a: Size, b: Size) -> ir.Value | None:
        # A range that starts at 0 or above also shows that the operand did not wrap around.
        is_natural = self.facts.range(a)[0] >= 0 and self.facts.range(b)[0] >= 0
        if is_natural and (quotient := exact_quotient(a, b)) is not None:
            simpler = index_cast(self.sizes.value(quotient), result.type)
            self.sizes.define(simpler, quotient)
            return simpler
        within = (0, self.facts.range(a)[1]) if is_natural else ANY
        self.sizes.define_opaque(result, (name, a, b), within)
        return None

    def _range(self, name: str, a: Size, b: Size) -> Range:
        (a_low, _), (b_low, b_high) = self.facts.range(a), self.facts.range(b)
        if b_low > 0 and (name == "arith.remui" or (name == "arith.remsi" and a_low >= 0)):
            return 0, b_high - 1
        return ANY
