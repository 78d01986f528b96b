"""Whether iterations of loops may touch the same memory."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations_with_replacement

from mlir import ir

from flowir.analysis.aliases import root_of
from flowir.errors import ScheduleError
from flowir.ir import defining_op, users
from flowir.kernel.analysis import ASSOCIATIVE
from flowir.schedule.analysis.accesses import Access, Box, Scope
from flowir.schedule.analysis.effects import ALLOCATIONS, may_alias
from flowir.schedule.analysis.expressions import Call, Expr, Leaf, expr
from flowir.schedule.analysis.facts import Prover, equal
from flowir.schedule.analysis.names import loop_name
from flowir.schedule.analysis.structure import defined_in, variable_of


def overlap(first: Box, second: Box) -> list[Expr]:
    """The facts that hold if two boxes of one buffer share an element."""
    return [
        start + size - other - 1
        for a, b in ((first, second), (second, first))
        for start, size, other in zip(a.offsets, a.sizes, b.offsets, strict=True)
    ]


class Conflict:
    """Two accesses, one of them a write, supposed to meet at one element.

    Each is in an iteration of its own of the scope's loops, and in the same iteration of the
    loops around the scope.
    """

    def __init__(self, scope: Scope, first: Access, second: Access) -> None:
        self.first, self.second = first, second
        self._scope = scope
        facts = scope.facts.at(first.op) + list(map(self._primed, scope.facts.at(second.op)))
        # Boxes in different views of a buffer, or in a view that moves, cannot be compared.
        box = second.box
        if first.box.buffer == box.buffer and not scope.varies(box.buffer):
            offsets, sizes = (tuple(map(self._primed, part)) for part in (box.offsets, box.sizes))
            facts += overlap(first.box, Box(box.buffer, offsets, sizes))
        self._prover = Prover(facts)

    def _primed(self, expression: Expr) -> Expr:
        varies = self._scope.varies
        return expression.substitute(
            lambda leaf: expr(Leaf(leaf.value, primed=True)) if varies(leaf.value) else None
        )

    def is_possible(
        self,
        same: Collection[ir.Operation] = (),
        earlier: Collection[ir.Operation] = (),
        later: Collection[ir.Operation] = (),
    ) -> bool:
        """Whether they may meet with `first` in the same, an earlier or a later iteration."""
        facts = [fact for loop in same for fact in equal(_distance(loop), 0)]
        facts += [_distance(loop) - 1 for loop in earlier]
        facts += [_distance(loop) * -1 - 1 for loop in later]
        return not self._prover.given(facts).is_contradictory()

    def __str__(self) -> str:
        write, other = (self.first, self.second) if self.first.writes else (self.second, self.first)
        if other.writes and other.box == write.box:
            text = f"the writes to {write.box}"
        else:
            kind = "write to" if other.writes else "read of"
            text = f"the write to {write.box} and the {kind} {other.box}"
        atoms = [atom for offset in write.box.offsets for atom in offset.all_atoms]
        if any(isinstance(atom, Call) and atom.name == "memref.load" for atom in atoms):
            text += ", at an address loaded from data,"
        return text


def _distance(loop: ir.Operation) -> Expr:
    variable = variable_of(loop)
    return expr(Leaf(variable, primed=True)) - expr(variable)


def shared_accesses(scope: Scope, innermost: ir.Operation) -> list[Access]:
    """The scope's accesses, less those to buffers that each iteration of `innermost` allocates."""

    def is_private(access: Access) -> bool:
        root = root_of(access.box.buffer)
        op = defining_op(root)
        return op is not None and op.name in ALLOCATIONS and defined_in(root, innermost)

    return [access for access in scope.accesses if not is_private(access)]


def may_conflict(first: Access, second: Access) -> bool:
    return (first.writes or second.writes) and may_alias(first.box.buffer, second.box.buffer)


def _conflicts(scope: Scope, accesses: Sequence[Access]) -> Iterator[Conflict]:
    """The pairs that may conflict, writes first. Accesses that are alike count once."""
    ordered = sorted(accesses, key=lambda access: not access.writes)
    distinct: dict[object, Access] = {}
    for access in ordered:
        distinct.setdefault((access.box, frozenset(scope.facts.at(access.op))), access)
    for first, second in combinations_with_replacement(distinct.values(), 2):
        if may_conflict(first, second):
            yield Conflict(scope, first, second)


def check_independent(loop: ir.Operation) -> None:
    """Refuse unless no iteration of `loop` touches an element that another one writes."""
    scope = Scope(loop)
    for conflict in _conflicts(scope, shared_accesses(scope, loop)):
        if conflict.is_possible(earlier=[loop]) or conflict.is_possible(later=[loop]):
            raise ScheduleError(f"{conflict} may collide between iterations of {loop_name(loop)}")


def check_permutation(old: Sequence[ir.Operation], new: Sequence[ir.Operation]) -> None:
    """Refuse unless running the nest `old` in the order `new` keeps every dependence."""
    scope = Scope(old[0])
    accesses = shared_accesses(scope, old[-1])
    updates = _updates(accesses)
    # An update stands for its load too, and need not keep its order with its own kind.
    accesses = [access for access in accesses if access.writes or access.op not in updates]
    plain = [access for access in accesses if access.op not in updates]
    conflicts = list(_conflicts(scope, plain))
    for update in (access for access in accesses if access.op in updates):
        others = [a for a in accesses if a.op != update.op]
        conflicts += [Conflict(scope, update, a) for a in others if may_conflict(update, a)]
    for conflict in conflicts:
        if reversal := _reversal(conflict, old, new):
            outer, inner = map(loop_name, reversal)
            raise ScheduleError(
                f"{conflict} may happen in the other order once {inner} is outside {outer}"
            )


def _reversal(
    conflict: Conflict, old: Sequence[ir.Operation], new: Sequence[ir.Operation]
) -> tuple[ir.Operation, ir.Operation] | None:
    """The loops that order a conflict one way in the old nest and the other way in the new."""
    for depth, before in enumerate(old):
        for new_depth, after in enumerate(new[: new.index(before)]):
            same = {*old[:depth], *new[:new_depth]}
            if after not in same and (
                conflict.is_possible(same, earlier=[before], later=[after])
                or conflict.is_possible(same, earlier=[after], later=[before])
            ):
                return before, after
    return None


def _updates(accesses: Sequence[Access]) -> set[ir.Operation]:
    """The loads and stores of statements like `C[i] += x`."""
    updates = set()
    for store in accesses:
        if store.op.name != "memref.store":
            continue
        combiner = defining_op(store.op.operands[0])
        if combiner is None or combiner.name not in ASSOCIATIVE:
            continue
        for operand in combiner.operands:
            candidates = [a for a in accesses if operand in list(a.op.results)]
            if len(list(operand.uses)) != 1 or not candidates:
                continue
            load = candidates[0]
            between = accesses[accesses.index(load) + 1 : accesses.index(store)]
            if (
                load.box == store.box
                and load.op.block == store.op.block
                and users(combiner.result) == [store.op]
                and not any(other.writes and may_conflict(other, load) for other in between)
            ):
                updates |= {load.op, store.op}
    return updates
