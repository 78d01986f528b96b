"""What is known to hold where an op runs, and what follows from it."""

from collections.abc import Iterable, Iterator
from itertools import combinations, permutations

from mlir import ir
from mlir.dialects import arith

from flowir.schedule.analysis.expressions import Atom, Call, Expr, call, expr
from flowir.schedule.analysis.lifting import DIMS, Lifter
from flowir.schedule.analysis.structure import BLOCK, body_of, variable_of
from flowir.symbolic.inequalities import Row, is_infeasible
from flowir.symbolic.polynomial import Polynomial

_OPPOSITE = {"slt": "sge", "sle": "sgt", "sgt": "sle", "sge": "slt", "eq": "ne", "ne": "eq"}


def equal(left: Expr, right: Expr | int) -> list[Expr]:
    """The facts that state an equality. A fact is an expression that is at least zero."""
    return [left - right, expr(right) - left]


def conjuncts(condition: Expr) -> list[Expr]:
    """The parts of a condition that is a chain of `arith.andi`."""
    atom = condition.atom
    if isinstance(atom, Call) and atom.name == "arith.andi":
        return [part for side in atom.arguments for part in conjuncts(side)]
    return [condition]


def comparison(condition: Expr) -> tuple[str, Expr, Expr] | None:
    """The predicate and the sides of a condition that is an `arith.cmpi`."""
    atom = condition.atom
    if not isinstance(atom, Call) or atom.name != "arith.cmpi":
        return None
    predicate = arith.CmpIPredicate(dict(atom.attributes)["predicate"].value)
    return predicate.name, atom.arguments[0], atom.arguments[1]


def comparison_facts(predicate: str, left: Expr, right: Expr) -> list[Expr]:
    """The facts that say the same as a signed comparison; none if no facts do."""
    return {
        "eq": equal(left, right),
        "slt": [right - left - 1],
        "sle": [right - left],
        "sgt": [left - right - 1],
        "sge": [left - right],
    }.get(predicate, [])


class Facts:
    """Collects the facts that loops, branches and earlier assertions establish."""

    def __init__(self, lift: Lifter) -> None:
        self._lift = lift
        self._assertions: dict[ir.Block, list[ir.Operation]] = {}

    def at(self, op: ir.Operation) -> list[Expr]:
        facts: list[Expr] = []
        while op.name != "func.func" and (parent := op.parent) is not None:
            block = op.block
            if block not in self._assertions:
                ops = (inner.operation for inner in block.operations)
                self._assertions[block] = [inner for inner in ops if inner.name == "cf.assert"]
            for assertion in self._assertions[block]:
                if assertion.is_before_in_block(op):
                    facts += self._of_condition(assertion.operands[0])
            facts += self._on_entry(parent, block)
            op = parent
        return facts

    def _on_entry(self, parent: ir.Operation, block: ir.Block) -> Iterator[Expr]:
        if parent.name == "scf.for" and "unsignedCmp" not in parent.attributes:
            if isinstance(variable_of(parent).type, ir.IndexType):
                start, stop, step = map(self._lift, parent.operands[:3])
                variable = expr(variable_of(parent))
                yield from (variable - start, stop - variable - 1)
                if (step.constant or 0) > 1:
                    yield from equal(variable - start, call("trip", variable) * step)
        elif parent.name == "scf.if":
            yield from self._of_condition(parent.operands[0], holds=block == body_of(parent))
        elif parent.name == BLOCK and block != body_of(parent):
            for axis in parent.opview.reduction:
                yield from equal(self._lift(axis), 0)

    def _of_condition(self, value: ir.Value, holds: bool = True) -> Iterator[Expr]:
        condition = self._lift(value)
        for compared in map(comparison, conjuncts(condition) if holds else [condition]):
            if compared is None:
                continue
            predicate, left, right = compared
            if not holds:
                predicate = _OPPOSITE.get(predicate, "")
            if predicate == "ult" and _is_dim(right):
                yield left
                predicate = "slt"
            yield from comparison_facts(predicate, left, right)


def _is_dim(size: Expr) -> bool:
    if size.constant is not None:
        return size.constant >= 0
    return isinstance(size.atom, Call) and size.atom.name in DIMS


class Prover:
    """A set of facts, to which it adds what it knows about the ops in them."""

    def __init__(self, facts: Iterable[Expr] = ()) -> None:
        self._numbers: dict[Atom, int] = {}
        self._rows: list[Row] = []
        self._assume(facts)

    def given(self, facts: Iterable[Expr]) -> "Prover":
        """A prover that knows more."""
        other = Prover()
        other._numbers, other._rows = dict(self._numbers), list(self._rows)
        other._assume(facts)
        return other

    def proves(self, *claims: Expr) -> bool:
        """Whether every claim is sure to be at least zero."""
        return all(
            claim.constant_term >= 0 if not claim.factors else self._refutes(-claim - 1)
            for claim in claims
        )

    def is_contradictory(self) -> bool:
        """Whether the facts cannot all hold, given that equal arguments give equal results."""
        prover = self
        calls = [atom for atom in self._numbers if isinstance(atom, Call)]
        pairs = [(a, b) for a, b in combinations(calls, 2) if _same_function(a, b)]
        while not is_infeasible(prover._rows):
            before = len(pairs)
            for a, b in list(pairs):
                if facts := prover._relate(a, b):
                    prover = prover.given(facts)
                    pairs.remove((a, b))
            if len(pairs) == before:
                return False
        return True

    def _relate(self, a: Call, b: Call) -> list[Expr]:
        """What follows for the results of one op from how their arguments compare."""
        sides = list(zip(a.arguments, b.arguments, strict=True))
        if all(self.proves(*equal(left, right)) for left, right in sides):
            return equal(expr(a), expr(b))
        # In `row * n + column`, rows that differ are at least n apart.
        for (n, same), (left, right) in permutations(sides) if a.name == "arith.muli" else []:
            if n == same and self.proves(n):
                if self.proves(left - right - 1):
                    return [expr(a) - expr(b) - n]
                if self.proves(right - left - 1):
                    return [expr(b) - expr(a) - n]
        return []

    def _refutes(self, fact: Expr) -> bool:
        other = self.given([fact])
        # Rows that share no variable with the fact, however indirectly, only cost time.
        variables = {other._numbers[atom] for atom in fact.atoms()}
        related: list[Row] = []
        rest = other._rows
        while found := [row for row in rest if not variables.isdisjoint(row.atoms())]:
            rest = [row for row in rest if variables.isdisjoint(row.atoms())]
            related += found
            variables.update(*(row.atoms() for row in found))
        return is_infeasible(related)

    def _assume(self, facts: Iterable[Expr]) -> None:
        facts = list(facts)
        atoms = dict.fromkeys(atom for fact in facts for atom in fact.all_atoms)
        fresh = [atom for atom in atoms if atom not in self._numbers]
        self._numbers.update((atom, n) for n, atom in enumerate(fresh, len(self._numbers)))
        for fact in facts:
            terms = {tuple(self._numbers[a] for a in atoms): n for atoms, n in fact.terms.items()}
            self._rows.append(Polynomial(terms))
        for atom in fresh:
            if isinstance(atom, Call) and isinstance(atom.type, ir.IndexType):
                self._assume(self._meaning(atom))

    def _meaning(self, atom: Call) -> list[Expr]:
        result, arguments = expr(atom), atom.arguments
        if atom.name in DIMS:
            return [result]
        if atom.name == "arith.minsi":
            return [side - result for side in arguments] + [result] * self.proves(*arguments)
        if atom.name == "arith.maxsi":
            return [result - side for side in arguments]
        if atom.name in ("arith.divui", "arith.remui", "arith.divsi", "arith.remsi"):
            if not self.proves(*arguments):
                return []
            dividend, divisor = arguments
            quotient, remainder = dividend // divisor, dividend % divisor
            facts = equal(result, quotient if "div" in atom.name else remainder)
            facts += [quotient, remainder, *equal(dividend, quotient * divisor + remainder)]
            return facts + [divisor - remainder - 1] * self.proves(divisor - 1)
        return []


def _same_function(a: Call, b: Call) -> bool:
    alike = (a.name, a.type, a.attributes) == (b.name, b.type, b.attributes)
    return alike and len(a.arguments) == len(b.arguments)
