"""A block reduced to what matters for matching: its loops, its stores and its guards."""

from dataclasses import dataclass

from mlir import ir

from flowir.errors import ScheduleError
from flowir.ir import is_pure
from flowir.schedule.analysis.accesses import Scope, trip_count
from flowir.schedule.analysis.expressions import Atom, Call, Expr, Leaf, expr
from flowir.schedule.analysis.facts import comparison, comparison_facts, conjuncts
from flowir.schedule.analysis.names import loop_name, show
from flowir.schedule.analysis.structure import (
    BLOCK,
    body_of,
    has_else,
    init_of,
    statements,
    variable_of,
)
from flowir.schedule.blocks import block_name, hidden_regions


@dataclass(frozen=True)
class Loop:
    """A loop with more than one iteration, and the loops and stores in it."""

    op: ir.Operation
    count: int
    body: list["Loop | ir.Operation"]


class Outline:
    """The outline of a block. Loops of one iteration and inner blocks leave no trace in it."""

    def __init__(self, block: ir.Operation) -> None:
        self.scope = Scope(block)
        self._promised = {buffer for kind, buffer in hidden_regions(block) if kind == "read"}
        self._variables: dict[ir.Value, Expr] = {}
        self._counts: dict[Atom, int] = {}
        self._guards: list[ir.Value] = []
        self._unit_loops: dict[ir.Value, ir.Operation] = {}
        self.steps = self._outline(block)

    def _outline(self, parent: ir.Operation) -> list[Loop | ir.Operation]:
        if parent.name == BLOCK and init_of(parent):
            name = block_name(parent)
            raise ScheduleError(f"block '{name}' has an init; call decompose_reduction first")
        steps: list[Loop | ir.Operation] = []
        for op in statements(body_of(parent)):
            if op.name == "memref.store":
                steps.append(op)
            elif op.name == "scf.for" and not len(op.results):
                count = trip_count(op, self.scope.lift)
                if not count.constant:
                    raise ScheduleError(
                        f"{loop_name(op)} has {show(count)} iterations, and a tile needs a "
                        "positive constant; split it first"
                    )
                if count == 1:
                    self._unit_loops[variable_of(op)] = op
                body = self._outline(op)
                steps += body if count == 1 else [Loop(op, count.constant, body)]
            elif op.name == "scf.if" and not len(op.results) and not has_else(op):
                self._guards.append(op.operands[0])
                steps += self._outline(op)
            elif op.name == BLOCK:
                steps += self._outline(op)
            elif op.name != "memref.load" and not is_pure(op):
                raise ScheduleError(f"'{op.name}' cannot be part of a tile that is matched")
        return steps

    def count_with(self, loop: Loop, position: Leaf) -> None:
        """From now on, express the loop's variable by `position`, which counts from zero."""
        start, _, step = (self.in_positions(self.scope.lift(x)) for x in loop.op.operands)
        self._variables[variable_of(loop.op)] = start + step * expr(position)
        self._counts[position] = loop.count

    def in_positions(self, expression: Expr) -> Expr:
        def replace(leaf: Leaf) -> Expr | None:
            if leaf.primed:
                return None
            if loop := self._unit_loops.get(leaf.value):
                return self.in_positions(self.scope.lift(loop.operands[0]))
            return self._variables.get(leaf.value)

        return expression.substitute(replace)

    def as_fixed(self, expression: Expr) -> Expr | None:
        """An expression in positions as one that is the same all over the tile, if it is."""
        expression = self._pin_hidden_loads(expression)
        moves = any(atom in self._counts for atom in expression.all_atoms)
        return None if moves or not self.scope.is_invariant(expression) else expression

    def _pin_hidden_loads(self, expression: Expr) -> Expr:
        """Hiding a read promises that it gives one value, so take it in the first iteration."""

        def pin(atom: Atom) -> Expr:
            if isinstance(atom, Leaf):
                return expr(atom)
            if atom.name == "memref.load" and atom.arguments[0] in map(expr, self._promised):
                return expr(atom).substitute(lambda leaf: expr(0) if leaf.primed else None)
            arguments = tuple(map(self._pin_hidden_loads, atom.arguments))
            return expr(Call(atom.name, arguments, atom.type, atom.attributes))

        return expression.replace_atoms(pin)

    def conditions_for_whole_tile(self) -> list[Expr]:
        """Facts about the tile's place under which no guard leaves out any of its iterations."""
        conditions = []
        for guard in (part for value in self._guards for part in conjuncts(self.scope.lift(value))):
            compared = comparison(guard)
            facts = comparison_facts(*compared) if compared else []
            least = [self._least(self.in_positions(fact)) for fact in facts]
            if not facts or None in least:
                raise ScheduleError(
                    f"the tile has the condition {show(guard)}, which is no bound on its loops"
                )
            conditions += [
                fact for fact in least if fact and (fact.factors or fact.constant_term < 0)
            ]
        return list(dict.fromkeys(conditions))

    def _least(self, expression: Expr) -> Expr | None:
        moving = {atom: n for atom, n in expression.factors.items() if atom in self._counts}
        rest = expression.replace_atoms(lambda atom: 0 if atom in moving else expr(atom))
        if any(isinstance(atom, Call) and atom.name == "memref.load" for atom in rest.all_atoms):
            return None
        fixed = self.as_fixed(rest)
        drop = sum(min(n, 0) * (self._counts[atom] - 1) for atom, n in moving.items())
        return fixed and fixed + drop
