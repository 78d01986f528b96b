"""`scf.if` and `scf.index_switch`.

The branches are rewritten first. Only then, when it is known where each has left its tensors, is
it decided how each result gets out. In order of preference, a result is:

1. in the same storage on every path, or in the buffer that it is headed for;
2. a buffer that every branch owns and hands over;
3. a read-only choice among buffers, which stay alive for as long as it does;
4. counted, or owned at the price of a copy, if it is going to be overwritten or given away.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref

from flowir.analysis.control import blocks_of
from flowir.ir.values import DYNAMIC, is_tensor
from flowir.passes.buffers import buffers
from flowir.passes.buffers.ownership import Kind, Ledger, Placed, Storage
from flowir.passes.buffers.placer import Placer, placed, rule
from flowir.passes.buffers.step import Step
from flowir.passes.buffers.structure import BRANCHES

# Past this a copy is better than holding on to so many buffers for the sake of one.
_MOST_KEEPERS = 4


@dataclass
class _Arm:
    """One branch, rewritten up to its yield."""

    end: ir.Operation
    step: Step
    tensors: dict[int, Placed]
    """What it yields, by result number."""
    values: list[ir.Value]
    """The operands of its new yield."""

    @contextmanager
    def building(self) -> Iterator[None]:
        with ir.InsertionPoint(self.end), self.end.location:
            yield


@dataclass
class _Keeper:
    """An extra result. A branch with no buffer to keep alive yields an empty one."""

    type: ir.MemRefType
    storage: Storage
    sources: dict[int, Storage]
    """By branch."""


@rule(*BRANCHES)
def _branch(placer: Placer, op: ir.Operation, step: Step) -> None:
    outer, dying = placer.ledger, placer.bequests.pop(op, [])
    arms = []
    for block in blocks_of(op):
        placer.ledger = outer.fork()
        arms.append(_run_arm(placer, op, block, dying))
    placer.ledger = outer
    after = outer.fork()
    for value in dying:  # Every branch has freed them or passed them on.
        after.forget(placer.tensors[value].storage)
    _Join(placer, op, arms, after).build()
    outer.adopt(after)


def _run_arm(placer: Placer, op: ir.Operation, block: ir.Block, dying: list[ir.Value]) -> _Arm:
    end = placer.liveness.blocks[block].steps[-1]
    arm = _Arm(end, placer.run_block(block, dying), {}, list(end.operands))
    with arm.building():
        for number, (value, result) in enumerate(zip(end.operands, op.results, strict=True)):
            if is_tensor(result):
                tensor = arm.step.dense(placer.tensors[value], placer.goal(result))
                arm.tensors[number], arm.values[number] = tensor, tensor.buffer
    return arm


class _Join:
    """Decides how the results of one op get out of its branches, and rebuilds it."""

    def __init__(self, placer: Placer, op: ir.Operation, arms: list[_Arm], after: Ledger) -> None:
        self.placer, self.op, self.arms, self.after = placer, op, arms, after
        self.results = list(op.results)
        self.storage: dict[int, Storage] = {}
        """By the number of a result of the new op. Those past the old op's keep a choice alive."""
        self._keepers: list[_Keeper] = []

    def build(self) -> None:
        numbers = list(self.arms[0].tensors)
        for decide in (self._stay, self._reach_goal, self._choose, self._hand_over):
            for number in numbers:
                if number not in self.storage and (storage := decide(number)) is not None:
                    self.storage[number] = storage
                    self.after.hold(storage)
        self._yield_keepers()
        # A buffer that is the same value on every path need not be yielded.
        first, *others = (arm.values for arm in self.arms)
        outside = {
            number: first[number]
            for number in numbers
            if others
            and all(values[number] == first[number] for values in others)
            and self.storage[number].kind is not Kind.COUNTED
        }
        yielded = [number for number in range(len(first)) if number not in outside]
        for arm in self.arms:
            with arm.building():
                self.placer.end_block(arm.end, [arm.values[number] for number in yielded], arm.step)
        kept = [self.results[number] for number in yielded if number < len(self.results)]
        extra = [value.type for value in first[len(self.results) :]]
        new = self.placer.rebuild(self.op, list(self.op.operands), kept, extra)
        values = outside | dict(zip(yielded, new.results, strict=True))
        for number, storage in self.storage.items():
            if storage.buffer is None:
                storage.buffer = values[number]
            if number < len(self.results):
                self.placer.tensors[self.results[number]] = placed(values[number], storage)

    def _stay(self, number: int) -> Storage | None:
        storage = self.arms[0].tensors[number].storage
        if len(self.arms) == 1 or any(a.tensors[number].storage is not storage for a in self.arms):
            return None
        for arm in self.arms:
            arm.step.keep(storage)
        return storage

    def _reach_goal(self, number: int) -> Storage | None:
        goal = self.placer.goal(self.results[number])
        if goal is None or self.after.holders(goal.storage) or self._is_borrowed(number):
            return None
        for arm in self.arms:
            is_there = arm.tensors[number].storage is goal.storage
            if arm.step.ledger.holders(goal.storage) != is_there:
                return None
        for arm in self.arms:
            with arm.building():
                if arm.tensors[number].storage is not goal.storage:
                    reason = "another branch may compute the result where it is needed"
                    arm.tensors[number] = arm.step.copy(arm.tensors[number], reason, goal)
                arm.values[number] = arm.tensors[number].buffer
        return goal.storage

    def _is_borrowed(self, number: int) -> bool:
        return all(arm.tensors[number].storage.is_borrowed for arm in self.arms)

    def _is_freed_inside(self, storage: Storage) -> bool:
        return storage.kind in (Kind.OWNED, Kind.COUNTED) and not self.after.holders(storage)

    def _parts(self, storage: Storage) -> list[Storage]:
        """What `storage` keeps alive, looking into only those choices that end with this op."""
        leaves = storage.leaves(until=lambda each: self.after.holders(each) > 0)
        return [each for each in leaves if not each.is_borrowed]

    def _choose(self, number: int) -> Storage | None:
        tensors = [arm.tensors[number] for arm in self.arms]
        parts = [self._parts(tensor.storage) for tensor in tensors]
        if any(self._is_freed_inside(part) for each in parts for part in each):
            pairs = zip(self.arms, tensors, strict=True)
            if (
                self.placer.routes.counts
                or self.results[number] in self.placer.routes.consumed
                or max(map(len, parts)) > _MOST_KEEPERS
                or all(arm.step.is_alone(tensor, Kind.OWNED) for arm, tensor in pairs)
            ):
                return None
        choices = []
        for place, arm in enumerate(self.arms):
            arm.step.keep(tensors[place].storage)
            for part in parts[place]:
                choices.append(self._keeper(place, part) if self._is_freed_inside(part) else part)
        return Storage(Kind.CHOICE, choices=tuple(dict.fromkeys(choices)))

    def _keeper(self, place: int, storage: Storage) -> Storage:
        """Carry a buffer out of one branch in a result of its own, only to be freed later."""
        assert storage.buffer is not None
        source = storage.buffer.type
        type = ir.MemRefType.get([DYNAMIC] * source.rank, source.element_type)
        found = [each for each in self._keepers if each.sources.get(place) is storage]
        found += [each for each in self._keepers if each.type == type and place not in each.sources]
        if not found:
            found.append(_Keeper(type, Storage(Kind.OWNED), {}))
            self._keepers += found
        found[0].sources[place] = storage
        if storage.kind is Kind.COUNTED:
            found[0].storage.start_counting()
        return found[0].storage

    def _yield_keepers(self) -> None:
        for keeper in self._keepers:
            self.storage[len(self.arms[0].values)] = keeper.storage
            for place, arm in enumerate(self.arms):
                with arm.building():
                    if (source := keeper.sources.get(place)) is not None:
                        arm.values.append(memref.CastOp(keeper.type, source.buffer).result)
                    else:
                        arm.values.append(buffers.allocate(keeper.type, [0] * keeper.type.rank))

    def _hand_over(self, number: int) -> Storage:
        is_owned = all(arm.step.is_alone(arm.tensors[number], Kind.OWNED) for arm in self.arms)
        counts = self.placer.routes.counts and not is_owned
        for arm in self.arms:
            with arm.building():
                if counts:
                    value = arm.step.share(arm.tensors[number], "it leaves a branch")
                else:
                    purpose = "the result of the branch is overwritten or given away"
                    value = arm.step.give(arm.tensors[number], purpose)
                arm.values[number] = value
        return Storage(Kind.COUNTED if counts else Kind.OWNED)
