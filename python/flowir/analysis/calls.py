"""The call graph of a module's functions."""

from collections import deque
from collections.abc import Callable, Iterable

from mlir import ir

from flowir.ir import symbols, walk
from flowir.ir.functions import callee_name
from flowir.support.graphs import post_order

_SITES = ("func.call", "func.constant", "memref.alloc", "memref.realloc")


class CallGraph:
    """Each function's calls and allocations, found in one walk of the module."""

    def __init__(self, module: ir.Operation) -> None:
        self.functions = {
            name: op for name, op in symbols(module).items() if op.name == "func.func"
        }
        self._sites = {name: walk(op, _SITES) for name, op in self.functions.items()}
        self.callees = {
            name: list(dict.fromkeys(map(callee_name, self.ops(name, "func.call"))))
            for name in self.functions
        }
        self.callers: dict[str, list[str]] = {name: [] for name in self.functions}
        for name, callees in self.callees.items():
            for callee in callees:
                self.callers[callee].append(name)
        self.referenced = {
            name: [op.attributes["value"].value for op in self.ops(name, "func.constant")]
            for name in self.functions
        }
        """For each function, those whose address it takes."""

    def ops(self, function: str, *names: str) -> list[ir.Operation]:
        """The calls, function constants or allocations in a function, in order."""
        return [op for op in self._sites[function] if op.name in names]

    def reached(self, roots: Iterable[str]) -> list[str]:
        """`roots` and the functions that they may lead to."""
        order = list(roots)
        seen = set(order)
        for name in order:
            for callee in (*self.callees[name], *self.referenced[name]):
                if callee not in seen:
                    seen.add(callee)
                    order.append(callee)
        return order

    def callees_first(self) -> list[str]:
        """Every function, after those that it calls as far as cycles allow."""
        return post_order(self.functions, self.callees.__getitem__)

    def summarize(self, update: Callable[[str], bool]) -> None:
        """Call `update` on each function, and again on its callers whenever it reports a change."""
        queue, queued = deque(self.callees_first()), set(self.functions)
        while queue:
            name = queue.popleft()
            queued.remove(name)
            if update(name):
                queue.extend(caller for caller in self.callers[name] if caller not in queued)
                queued.update(self.callers[name])

    def bottom_up(self) -> list[list[str]]:
        """Groups of functions that call each other, callees before callers (Kosaraju)."""
        finished = post_order(self.functions, self.callers.__getitem__)
        seen: set[str] = set()
        groups = (post_order([name], self.callees.__getitem__, seen) for name in reversed(finished))
        return [group for group in groups if group]

    def is_recursive(self, group: list[str]) -> bool:
        return len(group) > 1 or group[0] in self.callees[group[0]]
