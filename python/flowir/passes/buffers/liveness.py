"""Where each tensor is read for the last time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mlir import ir

from flowir.analysis.control import blocks_after, blocks_of, operations
from flowir.ir import producer
from flowir.ir.values import is_tensor
from flowir.passes.buffers.program import Function
from flowir.passes.buffers.structure import BRANCHES

Values = dict[ir.Value, None]
"""A set that keeps its order, so that the output does not depend on addresses."""


@dataclass(eq=False)
class BlockUses:
    """The tensors that a block reads. A read inside a region counts for the op around it."""

    steps: list[ir.Operation] = field(default_factory=list)
    """The ops that touch a tensor, and the terminator."""
    last: dict[ir.Value, int] = field(default_factory=dict)
    """The last step that reads each tensor."""
    defined: Values = field(default_factory=dict)
    live_in: Values = field(default_factory=dict)
    live_out: Values = field(default_factory=dict)


def listed_sizes(reshape: ir.Operation) -> list[ir.Value] | None:
    """The sizes given to a `tensor.reshape`, if they can be had without reading a tensor."""
    elements = producer(reshape.operands[1], "tensor.from_elements")
    return None if elements is None else list(elements.operands)


def _read_operands(op: ir.Operation, tensors: list[ir.Value]) -> list[ir.Value]:
    """Sizes are kept apart from buffers, so to ask for one is not a read."""
    if op.name in ("tensor.dim", "tensor.rank"):
        return []
    if op.name == "tensor.reshape" and listed_sizes(op) is not None:
        return tensors[:1]
    return tensors


class Liveness:
    """The uses of tensors in each block of a function."""

    def __init__(self, function: Function, managed: Mapping[ir.Value, ir.Value]) -> None:
        self.managed = managed
        """Memrefs that live and die like tensors, by each of their views and themselves."""
        self.blocks: dict[ir.Block, BlockUses] = {}
        self.reads: dict[ir.Operation, list[ir.Value]] = {}
        """With a tensor once for each operand that it is, and once more if a region reads it."""
        self.readers: dict[ir.Value, list[ir.Operation]] = {}
        self.position: dict[ir.Operation, int] = {}
        for block in function.blocks:
            self._scan(block)
        self._connect(function.blocks)

    def is_last_read(self, value: ir.Value, op: ir.Operation) -> bool:
        """Whether nothing reads `value` once `op` has run."""
        while True:
            uses = self.blocks[op.block]
            if uses.last.get(value) != self.position[op] or value in uses.live_out:
                return False
            op = op.parent
            if value in uses.defined or op.name == "func.func":
                return True
            if op.name not in BRANCHES:
                return False

    def _scan(self, block: ir.Block) -> BlockUses:
        uses = self.blocks[block] = BlockUses()
        uses.defined = {value: None for value in block.arguments if is_tensor(value)}
        ops = operations(block)
        for op in ops:
            operands = [value for value in op.operands if is_tensor(value)]
            results = [value for value in op.results if is_tensor(value)]
            if self.managed:
                operands += [self.managed[v] for v in op.operands if v in self.managed]
                results += [v for v in op.results if v in self.managed and self.managed[v] == v]
            inner = [self._scan(each) for each in blocks_of(op)]
            if not (operands or results or any(map(self.has_work, inner)) or op is ops[-1]):
                continue
            captured = {value: None for each in inner for value in each.live_in}
            self.reads[op] = [*_read_operands(op, operands), *captured]
            self.position[op] = len(uses.steps)
            for value in self.reads[op]:
                self.readers.setdefault(value, []).append(op)
                uses.last[value] = len(uses.steps)
                if value not in uses.defined:
                    uses.live_in[value] = None
            uses.steps.append(op)
            uses.defined.update(dict.fromkeys(results))
        return uses

    @staticmethod
    def has_work(uses: BlockUses) -> bool:
        """Whether a block touches any tensor."""
        return len(uses.steps) > 1 or bool(uses.last or uses.defined)

    def _connect(self, blocks: list[ir.Block]) -> None:
        """Make each tensor live from its reads back up to its definition."""
        before: dict[ir.Block, list[ir.Block]] = {block: [] for block in blocks}
        for block in blocks:
            for successor in blocks_after(block):
                before[successor].append(block)
        work = [(block, value) for block in blocks for value in self.blocks[block].live_in]
        while work:
            block, value = work.pop()
            for earlier in before[block]:
                uses = self.blocks[earlier]
                uses.live_out[value] = None
                if value not in uses.defined and value not in uses.live_in:
                    uses.live_in[value] = None
                    work.append((earlier, value))
