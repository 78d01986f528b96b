"""Pack each function's temporaries, and its callees' needs, into one workspace."""

import functools
import itertools
from dataclasses import dataclass, field
from typing import Literal

from mlir import ir

from flowir.analysis.aliases import Aliasing
from flowir.analysis.calls import CallGraph
from flowir.ir import Pass, error_at, remark_at, symbols
from flowir.ir.functions import callee_name, has_body
from flowir.ir.savings import memory_limit
from flowir.passes.workspace import needs
from flowir.passes.workspace.contract import WORKSPACE
from flowir.passes.workspace.rewrite import HEAP, leave_on_heap, move_to_workspace
from flowir.passes.workspace.shapes import Facts, Shapes, bounds_of, is_variable
from flowir.passes.workspace.slots import SlotFinder


@dataclass(frozen=True)
class AllocateWorkspace(Pass, flag="allocate-workspace", needs="buffers"):
    """Replace temporary allocations by views of one workspace that the caller provides.

    A function that allocates, declares a `mem.need`, or calls one that does, gains a last argument
    of type `!mem.workspace` and checks its size. The attribute `mem.workspace` gives that size, as
    a number or as a function of the arguments' shapes. Buffers that are never live together share
    bytes, and each call gets a slice for its callee, so an entry pays only for what it reaches.

    Results, sizes that depend on data, and the temporaries of recursive functions stay on the heap.

    ```mlir
    func.func @main() {
      %a = memref.alloc() : memref<16xf32>
    ```
    becomes
    ```mlir
    func.func @main(%workspace: !mem.workspace) attributes {mem.workspace = {bytes = 64, ...}} {
      %a = mem.view %workspace[%c0] : memref<16xf32>
    ```
    """

    effort: Literal["fast", "best"] = field(
        default="fast", metadata={"help": "how long to search for a smaller static plan"}
    )

    def run(self, op: ir.Operation) -> None:
        if op.name != "builtin.module":
            raise error_at(
                op, "--allocate-workspace changes signatures, so it must run on a module"
            )
        declared = _take_declared_needs(op)
        graph = CallGraph(op)
        if _split_bounded_entries(op, graph, declared):
            graph = CallGraph(op)
        _Planner(op, graph, declared, self.effort).plan_all()


class _Planner:
    """Plans callees before callers, so that each call knows its callee's need."""

    def __init__(
        self, module: ir.Operation, graph: CallGraph, declared: dict[str, needs.Need], effort: str
    ) -> None:
        attributes = module.attributes
        self._threads = attributes["flowir.threads"].value if "flowir.threads" in attributes else 1
        self._graph, self._needs, self._effort = graph, dict(declared), effort
        self._limit = memory_limit(module)
        self._aliasing = Aliasing(graph)
        self._results: dict[str, list[Facts]] = {}
        self._serials = itertools.count()

    def plan_all(self) -> None:
        graph = self._graph
        referenced = {name for names in graph.referenced.values() for name in names}
        for name in sorted(referenced & self._needs.keys()):
            cause = f"@{name} needs a workspace, which a call through its address cannot pass"
            raise error_at(graph.functions[name], cause)
        for group in graph.bottom_up():
            for name in group:
                function = graph.functions[name]
                if not has_body(function) or WORKSPACE in function.attributes:
                    continue
                if graph.is_recursive(group):
                    self._use_heap(name, f"@{name} is recursive")
                elif name in referenced:
                    self._use_heap(name, f"the address of @{name} is taken")
                else:
                    self._plan(name)

    def _sites(self, name: str) -> list[ir.Operation]:
        ops = self._graph.ops(name, "memref.alloc", "func.call")
        return [op for op in ops if op.name != "func.call" or callee_name(op) in self._needs]

    def _use_heap(self, name: str, reason: str) -> None:
        function = self._graph.functions[name]
        temporaries = [
            site
            for site in self._sites(name)
            if site.name == "func.call" or not self._aliasing.fate(site.result).returned
        ]
        if temporaries:
            remark_at(function, f"{reason}, so its temporaries stay on the heap")
        self._leave_on_heap(function, dict.fromkeys(temporaries, reason))

    def _plan(self, name: str) -> None:
        function, sites = self._graph.functions[name], self._sites(name)
        # Static functions never ask for the analysis.
        shapes = functools.cache(lambda: Shapes(function, sites, self._results, self._serials))
        results = function.attributes["function_type"].value.results
        if self._graph.callers[name] and any(map(is_variable, results)):
            self._results[name] = shapes().returned
        if not sites:
            return
        found = SlotFinder(
            function, sites, shapes, self._aliasing, self._needs, self._threads, self._limit
        )
        if found.slots:
            self._needs[name] = move_to_workspace(function, found, self._effort)
        self._leave_on_heap(function, {site: why for site, why in found.heap.items() if why})

    def _leave_on_heap(self, function: ir.Operation, reasons: dict[ir.Operation, str]) -> None:
        for site, reason in reasons.items():
            if "flow.kernel" in function.attributes:
                raise error_at(
                    site, f"a kernel must not allocate, but this stays on the heap: {reason}"
                )
            if HEAP not in site.attributes:
                leave_on_heap(site, reason, self._graph.functions)


def _take_declared_needs(module: ir.Operation) -> dict[str, needs.Need]:
    """Settle every `mem.need`. Returns those of declarations: they have no body to plan."""
    declared = {}
    for name, function in symbols(module).items():
        if needs.NEED not in function.attributes:
            continue
        if function.name != "func.func" or WORKSPACE in function.attributes:
            raise error_at(function, "only a func.func without a workspace can declare a need")
        need = needs.take_declared_need(function)
        if has_body(function):
            needs.allocate_scratch(function, need)
        else:
            needs.add_workspace_argument(function, need)
            declared[name] = need
    return declared


def _split_bounded_entries(
    module: ir.Operation, graph: CallGraph, declared: dict[str, needs.Need]
) -> bool:
    """Give callers inside the module their own copy of a bounded entry: bounds do not hold them."""
    used = {n for edges in (graph.callees, graph.referenced) for ns in edges.values() for n in ns}
    copies = {}
    for name, function in graph.functions.items():
        if name in used and bounds_of(function) and WORKSPACE not in function.attributes:
            reached = graph.reached([name])
            if any(other in declared or graph.ops(other, "memref.alloc") for other in reached):
                copies[name] = needs.unused_name(module, f"{name}.unbounded")
    for name in graph.functions:
        for op in graph.ops(name, "func.call", "func.constant"):
            key = "callee" if op.name == "func.call" else "value"
            if (target := op.attributes[key].value) in copies:
                op.attributes[key] = ir.FlatSymbolRefAttr.get(copies[target])
    for name, copy_name in copies.items():
        function = graph.functions[name]
        copy = function.clone(ip=ir.InsertionPoint(function))
        copy.attributes["sym_name"] = ir.StringAttr.get(copy_name)
        copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
    return bool(copies)
