"""Move what back ends match into functions that are marked for them."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir

from flowir.backends import records, registry
from flowir.backends.backend import Backend, Pattern
from flowir.backends.grouping import Grouping
from flowir.backends.marks import CODEGEN, COMPOSITE, SYMBOL, mark
from flowir.backends.outlining import escaping_values, is_free, outline
from flowir.ir import NoMatch, Pass, defining_op, erase_dead_ops, error_at, symbols, terminator
from flowir.ir.diagnostics import describe_exception
from flowir.ir.functions import callee_name
from flowir.ir.remarks import explain
from flowir.ir.values import is_tensor

_CONTROL_FLOW = {"scf.if", "scf.for", "scf.while", "scf.index_switch", "scf.execute_region"}


@dataclass(frozen=True)
class PartitionForBackends(Pass, flag="partition-for-backends"):
    """Outline the ops that back ends match, and mark the new functions for `--run-codegen`.

    Each match becomes a private function with `flow.composite = "BACKEND.PATTERN"`. It holds
    copies of the constants that it uses, and returns every value that is needed outside. Matches
    of one back end that feed each other are called from one function with `flow.codegen` and
    `flow.symbol`, unless a value would have to leave that function and come back.
    """

    backends: tuple[str, ...] = field(
        default=("blas", "c"), metadata={"help": "the back ends; the first has priority"}
    )
    options: tuple[str, ...] = field(
        default=(), metadata={"help": "options of back ends, each BACKEND.OPTION=VALUE"}
    )
    configured: tuple[Backend, ...] = ()

    def run(self, op: ir.Operation) -> None:
        try:
            backends = registry.select(self.backends, self.options, self.configured)
        except (TypeError, ValueError) as error:
            raise error_at(op, str(error)) from None
        if not backends:
            return
        partitioner = _Partitioner(op, backends)
        for function in list(symbols(op).values()):
            if function.name == "func.func" and not _is_marked(function):
                partitioner.partition(function)
        for backend in backends:
            for cause in backend.unused_options(_used_names(op, backend.name)):
                warnings.warn(f"the back end '{backend.name}': {cause}", stacklevel=2)


def _used_names(module: ir.Operation, backend: str) -> set[str]:
    used = set()
    for name, function in symbols(module).items():
        owner, _, pattern = (mark(function, COMPOSITE) or "").partition(".")
        if owner == backend:
            used.add(pattern)
        elif mark(function, CODEGEN) == backend:
            used.add(mark(function, SYMBOL) or name)
    return used


def _is_marked(function: ir.Operation) -> bool:
    return bool(mark(function, CODEGEN) or mark(function, COMPOSITE))


def _blocks(op: ir.Operation) -> Iterator[ir.Block]:
    """The blocks of a function and of its loops and branches, inner ones first."""
    for block in (block for region in op.regions for block in region.blocks):
        for inner in list(block.operations):
            if inner.operation.name in _CONTROL_FLOW:
                yield from _blocks(inner.operation)
        yield block


@dataclass(eq=False)
class _Match:
    backend: Backend
    pattern: Pattern
    ops: list[ir.Operation]


class _Partitioner:
    def __init__(self, module: ir.Operation, backends: list[Backend]) -> None:
        self._backends = backends
        named = symbols(module)
        self._marked = {name for name, op in named.items() if _is_marked(op)}
        self._names = {*named, *records.recorded_symbols(module)}
        self._names |= {mark(op, SYMBOL) or "" for op in named.values()}

    def partition(self, function: ir.Operation) -> None:
        changed = [self._partition_block(block, function) for block in list(_blocks(function))]
        if any(changed):
            erase_dead_ops(function)

    def _partition_block(self, block: ir.Block, function: ir.Operation) -> bool:
        grouping = Grouping(block)
        matches = self._match(grouping)
        if not matches:
            return False
        # Inside a merged group, the ops of each match must be adjacent too.
        rank = {op: number for number, op in enumerate(itertools.chain(*grouping.order()))}
        self._merge_neighbours(grouping, matches)
        groups = [sorted(group, key=rank.__getitem__) for group in grouping.order()]
        end = terminator(block)
        for op in itertools.chain(*groups):
            op.move_before(end)
        plans = [
            list(dict.fromkeys(map(matches.__getitem__, g))) for g in groups if g[0] in matches
        ]
        for plan in plans:
            self._outline(plan, function)
        return True

    def _match(self, grouping: Grouping) -> dict[ir.Operation, _Match]:
        """The match that each op belongs to. Later ops go first, so that longer matches win."""
        matches: dict[ir.Operation, _Match] = {}
        roots = [op for op in reversed(grouping.ops) if self._can_offload(op)]
        allowed = set(roots)
        for backend in self._backends:
            for pattern, root in itertools.product(backend.patterns, roots):
                ops = NoMatch() if root in matches else _try_pattern(backend, pattern, root)
                if isinstance(ops, NoMatch):
                    reason = ops.reason
                elif not all(op in allowed and op not in matches for op in ops):
                    reason = "an op of the match belongs to another, or cannot be offloaded"
                elif not (results := escaping_values(ops)) or not all(map(is_tensor, results)):
                    reason = "the match does not give tensors alone"
                elif not grouping.merge(ops):
                    reason = "a value would have to leave the match and come back"
                else:
                    match, reason = _Match(backend, pattern, grouping.group_of(ops[0])), ""
                    matches.update(dict.fromkeys(ops, match))
                if reason:
                    who = f"the pattern '{pattern.name}' of the back end '{backend.name}'"
                    explain("backends", root, f"{who} declined: {reason}")
        return matches

    def _can_offload(self, op: ir.Operation) -> bool:
        values = [*op.operands, *op.results]
        return (
            any(map(is_tensor, values))
            and not any(isinstance(value.type, ir.MemRefType) for value in values)
            and op.name not in _CONTROL_FLOW
            and not (op.name == "func.call" and callee_name(op) in self._marked)
            and not is_free(op)
        )

    def _merge_neighbours(self, grouping: Grouping, matches: dict[ir.Operation, _Match]) -> None:
        for op in grouping.ops:
            if op not in matches or not matches[op].backend.merges:
                continue
            backend = matches[op].backend
            sources = [defining_op(value) for value in op.operands]
            neighbours = [s for s in sources if s in matches and matches[s].backend is backend]
            # All at once first: joining one side of a diamond alone would make a cycle.
            if not grouping.merge([op, *neighbours]):
                for neighbour in reversed(neighbours):
                    grouping.merge([op, neighbour])

    def _outline(self, matches: list[_Match], function: ir.Operation) -> None:
        backend = matches[0].backend.name
        calls = []
        for match in matches:
            pattern = f"{backend}.{match.pattern.name}"
            calls.append(outline(match.ops, self._fresh(pattern), {COMPOSITE: pattern}, function))
        name = self._fresh(backend)
        outline(calls, name, {CODEGEN: backend, SYMBOL: name}, function)

    def _fresh(self, stem: str) -> str:
        name = next(name for n in itertools.count() if (name := f"{stem}_{n}") not in self._names)
        self._names.add(name)
        return name


def _try_pattern(
    backend: Backend, pattern: Pattern, root: ir.Operation
) -> list[ir.Operation] | NoMatch:
    try:
        found = pattern.match(root)
        if isinstance(found, NoMatch):
            return found
        ops = list(dict.fromkeys(op.operation for op in found or ()))
        if not ops:
            return NoMatch()
        verdict = pattern.check is None or pattern.check(ops)
        if isinstance(verdict, NoMatch):
            return verdict
        return ops if verdict else NoMatch("its check refused the match")
    except Exception as error:
        cause = f"the pattern '{pattern.name}' of the back end '{backend.name}' failed"
        raise error_at(root, f"{cause} on '{root.name}': {describe_exception(error)}") from error
