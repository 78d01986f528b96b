"""Buffer placement: from tensors to memrefs, each with one owner.

The analyses (`origins`, `shapes`) settle each function's `conventions`. Then each body is rewritten
by the rules, which follow the advice of `routes` as far as `ownership` says it is safe.
"""

from dataclasses import dataclass, field
from typing import Literal

from mlir import ir

from flowir.analysis.control import operations
from flowir.ir import Pass, erase_dead_ops, error_at
from flowir.passes.buffers.conventions import choose, rewrite_signature
from flowir.passes.buffers.counts import cancel_pairs
from flowir.passes.buffers.functions import has_ops_without_rules, rewrite_body
from flowir.passes.buffers.liveness import Liveness
from flowir.passes.buffers.origins import Origins
from flowir.passes.buffers.placer import Placer
from flowir.passes.buffers.program import Program
from flowir.passes.buffers.routes import Routes
from flowir.passes.buffers.shape_functions import ShapeFunctions
from flowir.passes.buffers.shape_slices import Slices
from flowir.passes.buffers.shapes import Shapes
from flowir.passes.buffers.source_buffers import SourceBuffers, check_returns
from flowir.passes.input.normalize.ops import Normalize


@dataclass(frozen=True)
class PlaceBuffers(Pass, flag="place-buffers"):
    """Turn tensors into buffers, and place every allocation, copy and free.

    A tensor is updated in place when its old value is dead. Tensor results become trailing
    arguments (`out-params`), buffers that the caller frees (`escape`) or counted references
    (`refcount`); `auto` takes the cheapest that works for each. Memref results stay as they are.
    """

    results: Literal["auto", "out-params", "escape", "refcount"] = field(
        default="auto", metadata={"help": "How tensor results leave functions."}
    )
    explain_copies: bool = field(
        default=False, metadata={"help": "Give the reason for each copy as a remark."}
    )

    def run(self, op: ir.Operation) -> None:
        if op.name != "builtin.module":
            raise error_at(op, "buffers are placed for a whole module, since signatures change")
        for inner in operations(op.regions[0].blocks[0]):
            if inner.name == "builtin.module":
                self.run(inner)
        if has_ops_without_rules(op):
            Normalize().run(op)
        program = Program(op)
        origins, shapes = Origins(program), Shapes(program)
        shape_functions = ShapeFunctions(Slices(shapes))
        conventions = {
            function: choose(function, self.results, origins, shape_functions)
            for function in program.functions
        }
        source_buffers = SourceBuffers(program)
        for function in program.functions:
            check_returns(function)
            source_buffers.summarize(function)
        # The analyses are keyed by the addresses of ops, which are reused once ops are erased.
        placers = []
        for function in program.functions:
            managed, owned = source_buffers.managed(function), source_buffers.owned_by(function)
            source_buffers.free_unowned([buffer for buffer in owned if buffer not in managed])
            if function.has_tensors and function.blocks:
                liveness = Liveness(function, managed)
                routes = Routes(function, conventions, liveness, shapes, origins)
                shared = program, conventions, shape_functions
                placers.append(Placer(function, *shared, liveness, routes, self.explain_copies))
        for placer in placers:
            rewrite_body(placer)
            source_buffers.free_unowned(placer.exposed, must_decide=True)
            erase_dead_ops(placer.function.op)
        for function in program.functions:
            rewrite_signature(function, conventions[function])
            cancel_pairs(function.op)
