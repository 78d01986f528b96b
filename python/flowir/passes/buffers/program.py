"""The functions of a module, made ready for analysis."""

from collections.abc import Callable
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import cf, memref

from flowir.analysis.calls import CallGraph
from flowir.analysis.control import blocks_after, blocks_of, successors
from flowir.ir import error_at, symbols, terminator, walk
from flowir.ir.functions import callee_name
from flowir.ir.state import state_arguments, tied_results
from flowir.passes.buffers.structure import is_tensor_type
from flowir.support.graphs import post_order


@dataclass(eq=False)
class Function:
    """A `func.func` as the source gave it."""

    op: ir.Operation
    name: str
    type: ir.FunctionType
    blocks: list[ir.Block]
    """Each after its dominators, wherever tensors or sizes are at stake."""
    ops: list[ir.Operation]
    """All that are inside, in pre-order."""
    has_tensors: bool
    state: dict[int, str]
    """The globals that it takes, by argument."""
    ties: dict[int, int]
    """For each result that is state, the argument in whose buffer it is left."""

    @property
    def returns(self) -> list[ir.Operation]:
        return [op for op in map(terminator, self.blocks) if op.name == "func.return"]


class Program:
    """A module's symbols, and its functions with callees before callers as far as cycles allow."""

    def __init__(self, module: ir.Operation) -> None:
        self.module = module
        self.symbols = symbols(module)
        self.has_dynamic_shapes = False
        self._globals: dict[ir.Attribute, str] = {}
        self._named = {
            name: self._read(name, op)
            for name, op in self.symbols.items()
            if op.name == "func.func"
        }
        for function in self._named.values():
            if len(function.blocks) > 1 and (function.has_tensors or self.has_dynamic_shapes):
                function.blocks, function.ops = _tidy_blocks(function.op), walk(function.op)
        self.graph = CallGraph(module)
        self.functions = [self._named[name] for name in self.graph.callees_first()]
        for function in self.functions:
            self._refuse_addresses(function)

    def callee(self, call: ir.Operation) -> Function:
        return self._named[callee_name(call)]

    def fresh_name(self, stem: str) -> str:
        """A symbol name that is not in use. The caller adds its op to `symbols`."""
        name, count = stem, 0
        while name in self.symbols:
            count += 1
            name = f"{stem}_{count}"
        return name

    def global_of(self, value: ir.Attribute, type: ir.MemRefType) -> str:
        """The one read-only global of a constant. It shares the attribute, so no data is copied."""
        if value not in self._globals:
            name = self._globals[value] = self.fresh_name(f"constant_{len(self._globals)}")
            with ir.InsertionPoint.at_block_begin(self.module.regions[0].blocks[0]):
                self.symbols[name] = memref.GlobalOp(
                    name, type, sym_visibility="private", initial_value=value, constant=True
                ).operation
        return self._globals[value]

    def summarize(self, update: Callable[[Function], bool]) -> None:
        """Call `update` on each function, and again on its callers whenever it reports a change."""
        self.graph.summarize(lambda name: update(self._named[name]))

    def _read(self, name: str, op: ir.Operation) -> Function:
        type = ir.FunctionType(op.attributes["function_type"].value)
        ops, blocks = walk(op), blocks_of(op)
        places = dict.fromkeys([*type.inputs, *type.results], op)
        for block in blocks:
            places.update((argument.type, op) for argument in block.arguments)
        for inner in ops:
            for result in inner.results:
                places.setdefault(result.type, inner)
        tensors = {each: where for each, where in places.items() if is_tensor_type(each)}
        for each, where in tensors.items():
            if not isinstance(each, ir.RankedTensorType) or each.encoding is not None:
                cause = "a tensor needs a rank, and no encoding, to be given a buffer"
                raise error_at(where, f"{cause}: {each}")
            self.has_dynamic_shapes |= not each.has_static_shape
        return Function(
            op, name, type, blocks, ops, bool(tensors), state_arguments(op), tied_results(op)
        )

    def _refuse_addresses(self, function: Function) -> None:
        for op in self.graph.ops(function.name, "func.constant"):
            type = ir.FunctionType(op.result.type)
            if any(map(is_tensor_type, [*type.inputs, *type.results])):
                raise error_at(op, "a function on tensors can only be called directly")


def _reachable(entry: ir.Block) -> list[ir.Block]:
    return post_order([entry], lambda block: reversed(blocks_after(block)))[::-1]


def _tidy_blocks(function: ir.Operation) -> list[ir.Block]:
    """Drop unreachable blocks, and give each edge of a fork a block for its frees and copies."""
    blocks = blocks_of(function)
    reachable = set(_reachable(blocks[0]))
    # The bindings cannot erase a block, but they can erase an op that holds it.
    bin = ir.Operation.create("scf.execute_region", regions=1, ip=False)
    for block in blocks:
        if block not in reachable:
            block.append_to(bin.regions[0])
    bin.erase()
    for block in blocks:
        if block in reachable and terminator(block).name in ("cf.cond_br", "cf.switch"):
            _split_edges(block)
    return _reachable(blocks[0])


def _split_edges(block: ir.Block) -> None:
    fork = terminator(block)
    flag, *operands = fork.operands
    edges = [block]
    with fork.location:
        for target in successors(fork):
            count = len(target.arguments)
            edges.append(edges[-1].create_after())
            cf.BranchOp(operands[:count], target, ip=ir.InsertionPoint(edges[-1]))
            del operands[:count]
        attributes = dict(fork.attributes)
        attributes["operandSegmentSizes"] = ir.DenseI32ArrayAttr.get([1, 0, 0])
        if fork.name == "cf.switch":
            attributes["case_operand_segments"] = ir.DenseI32ArrayAttr.get([0] * (len(edges) - 2))
        with ir.InsertionPoint(fork):
            ir.Operation.create(fork.name, [], [flag], attributes, successors=edges[1:])
    fork.erase()
