"""Check a source's entry functions, and record how it is to be compiled."""

from dataclasses import dataclass, field, replace

from mlir import ir

from flowir.ir import Pass, error_at, walk
from flowir.ir.savings import MEMORY_LIMIT
from flowir.passes.workspace.contract import integer_attribute, workspace_of
from flowir.targets.host.machine import Machine, planned_threads
from flowir.targets.host.signatures import check_entry_types, entry_functions


@dataclass(frozen=True)
class Configure(Pass, flag="flowir-configure"):
    """Record the CPU, its cache, its threads and the memory limit, and check the entry functions.

    What the module records already stays, unless the option is given. No later pass looks at the
    machine that it runs on.
    """

    cpu: str | None = field(default=None, metadata={"help": "the host, or such as x86-64-v3"})
    threads: int | None = field(default=None, metadata={"help": "workers to plan scratch for"})
    memory_limit: int | None = field(default=None, metadata={"help": "most bytes of workspace"})

    def run(self, op: ir.Operation) -> None:
        functions = entry_functions(op)
        if not functions:
            raise error_at(op, "there is no entry function: no public func.func has a body")
        for function in functions.values():
            if "flowir.signature" not in function.attributes and not workspace_of(function):
                check_entry_types(function)
        for inner in walk(op):
            for result in inner.results:
                if isinstance(result.type, ir.VectorType) and result.type.scalable:
                    raise error_at(inner, f"{result.type} is not supported: it is scalable")
        threads = planned_threads(self.cpu, self.threads)
        if self.threads is None and "flowir.threads" in op.attributes:
            threads = Machine.of(op).threads
        replace(Machine.chosen(op, self.cpu), threads=threads).record(op)
        if self.memory_limit is not None:
            op.attributes[MEMORY_LIMIT] = integer_attribute(self.memory_limit)
