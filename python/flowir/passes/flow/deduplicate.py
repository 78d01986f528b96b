"""Keep one of each set of equal executables."""

from collections import defaultdict
from dataclasses import dataclass

from mlir import ir

from flowir.dialects import flow
from flowir.ir import Pass, erase, walk
from flowir.ir.layers import add_layers
from flowir.ir.queries import fingerprint


@dataclass(frozen=True)
class DeduplicateExecutables(Pass, flag="flow-deduplicate-executables", needs="executables"):
    """Make the calls of equal executables call the first of them, and erase the others.

    Executables are equal if their ops, wiring, types and attributes are, which covers indexing maps
    and every bit of every constant. Names and locations do not count. Their calls must also tie the
    same results, since a kernel may rely on computing in place. The one that is kept names the
    layers of all of them in its location.
    """

    def run(self, op: ir.Operation) -> None:
        calls = defaultdict(list)
        for call in flow.calls(op):
            calls[call.attributes["callee"].value].append(call)
        first: dict[object, ir.Operation] = {}
        for executable in flow.executables(op):
            name = executable.attributes["sym_name"].value
            ties = frozenset(call.attributes.get("tied_operands") for call in calls[name])
            kept = first.setdefault((fingerprint(executable), ties), executable)
            if kept != executable:
                callee = ir.FlatSymbolRefAttr.get(kept.attributes["sym_name"].value)
                for call in calls[name]:
                    call.attributes["callee"] = callee
                add_layers(kept, [executable])
                for check, twin in zip(walk(kept, "cf.assert"), walk(executable, "cf.assert")):
                    add_layers(check, [twin])
                erase(executable)
