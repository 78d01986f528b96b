"""Keep the host program of a stateful module from reading the device, so that a graph fits it."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import memref

from flowir.analysis.calls import CallGraph
from flowir.analysis.control import blocks_of, operations
from flowir.ir import Pass, clone, defining_op, erase, is_pure, symbols, terminator, users, walk
from flowir.ir.editing import inline
from flowir.ir.functions import callee_name
from flowir.ir.state import state_globals
from flowir.support.graphs import post_order
from flowir.targets.cuda.launches import create_launch, launch_around
from flowir.targets.cuda.offload import is_on_host


@dataclass(frozen=True)
class KeepScalarsOnDevice(Pass, flag="cuda-keep-scalars-on-device", needs="kernels"):
    """In a module with state, let kernels read the numbers that the host would only pass on.

    One such number is the length of a cache, which is checked and gives an offset. It is saved in
    a word of device memory, and each kernel repeats the arithmetic on it that it needs. Its checks,
    and the host's stores, run in a kernel of one thread. A number that decides a size or a branch
    is still read by the host.
    """

    def run(self, op: ir.Operation) -> None:
        if not state_globals(op):
            return
        graph = CallGraph(op)
        mover = _Mover(op, graph.functions)
        for group in graph.bottom_up():
            for function in map(graph.functions.__getitem__, group):
                for store in _host_accesses(function, "memref.store"):
                    mover.run_on_device(store)
                # An inner call would overwrite the words that an outer one still needs.
                for load in _host_accesses(function, "memref.load"):
                    if not graph.is_recursive(group) and mover.is_only_passed_on(load.result):
                        mover.keep_on_device(load)
                mover.join_launches()


def _host_accesses(function: ir.Operation, name: str) -> list[ir.Operation]:
    return [op for op in walk(function, name) if not launch_around(op) and not is_on_host(op)]


def _is_arithmetic(op: ir.Operation) -> bool:
    """Views count too."""
    return bool(op.results) and not op.regions and is_pure(op)


def _derived(value: ir.Value) -> list[ir.Value]:
    """`value` and what the host computes from it, each after its sources."""

    def results(each: ir.Value) -> list[ir.Value]:
        return [r for op in _host_users(each) if _is_arithmetic(op) for r in op.results]

    return post_order([value], results)[::-1]


def _host_users(value: ir.Value) -> list[ir.Operation]:
    return [op for op in users(value) if not launch_around(op)]


class _Mover:
    def __init__(self, module: ir.Operation, functions: dict[str, ir.Operation]) -> None:
        self._module, self._functions = module, functions
        taken = symbols(module)
        self._names = (name for n in itertools.count() if (name := f"scalar{n}") not in taken)
        self._single: set[ir.Operation] = set()

    def is_only_passed_on(self, value: ir.Value) -> bool:
        return all(self._can_move(op, each) for each in _derived(value) for op in _host_users(each))

    def _can_move(self, op: ir.Operation, value: ir.Value) -> bool:
        if op.name != "func.call":
            return op.name == "cf.assert" or _is_arithmetic(op)
        callee = self._functions[callee_name(op)]
        if "flow.kernel" not in callee.attributes or len(blocks := blocks_of(callee)) != 1:
            return False
        pairs = zip(op.operands, blocks[0].arguments, strict=True)
        return all(self.is_only_passed_on(inner) for outer, inner in pairs if outer == value)

    def keep_on_device(self, load: ir.Operation) -> None:
        def host_users(name: str) -> dict[ir.Operation, None]:
            found = (op for value in _derived(load.result) for op in _host_users(value))
            return dict.fromkeys(op for op in found if op.name == name)

        while calls := host_users("func.call"):
            for call in calls:
                inline(call, self._functions[callee_name(call)], call.operands)
        for check in host_users("cf.assert"):
            self.run_on_device(check)
        values = _derived(load.result)
        steps = list(dict.fromkeys(value.owner.operation for value in values[1:]))
        readers = (launch_around(op) for value in values for op in users(value))
        with ir.InsertionPoint(load), load.location:
            word = self._new_word(load.result.type)
            for launch in filter(None, dict.fromkeys(readers)):
                _compute_inside(launch, load.result, word, steps)
        for step in reversed(steps):
            erase(step)
        with ir.InsertionPoint.after(load), load.location:
            save = memref.StoreOp(load.result, word, []).operation
        self.run_on_device(save)
        load.move_before(save)

    def _new_word(self, element: ir.Type) -> ir.Value:
        """Its source may have changed by the time that a kernel needs the number."""
        name, type = next(self._names), ir.MemRefType.get([], element)
        with ir.InsertionPoint.at_block_begin(self._module.regions[0].blocks[0]):
            memref.GlobalOp(name, type, sym_visibility="private", initial_value=ir.UnitAttr.get())
        return memref.get_global(type, name)

    def run_on_device(self, op: ir.Operation) -> None:
        with ir.InsertionPoint(op), op.location:
            launch = create_launch(1, 1)
        op.move_before(terminator(launch.regions[0].blocks[0]))
        self._single.add(launch)

    def join_launches(self) -> None:
        """Make one of those of a single thread that have no work on the device between them."""
        for block in dict.fromkeys(op.block for op in self._single):
            earlier = None
            for op in operations(block):
                if op in self._single:
                    if earlier is not None:
                        first = operations(op.regions[0].blocks[0])[0]
                        for inner in operations(earlier.regions[0].blocks[0])[:-1]:
                            inner.move_before(first)
                        erase(earlier)
                    earlier = op
                elif op.name != "cf.assert" and not _is_arithmetic(op):
                    earlier = None
        self._single.clear()


def _compute_inside(
    launch: ir.Operation, number: ir.Value, word: ir.Value, steps: list[ir.Operation]
) -> None:
    """Make a launch read `number` from `word`, and repeat those of the `steps` that it needs."""
    inner, known = walk(launch), set(steps)

    def sources(op: ir.Operation) -> list[ir.Operation]:
        return [owner for owner in map(defining_op, op.operands) if owner in known]

    with ir.InsertionPoint.at_block_begin(launch.regions[0].blocks[0]):
        mapping = {number: memref.load(word, [])}
        for step in post_order([source for op in inner for source in sources(op)], sources):
            clone(step, mapping)
    for op in inner:
        for position, operand in enumerate(op.operands):
            if operand in mapping:
                op.operands[position] = mapping[operand]
