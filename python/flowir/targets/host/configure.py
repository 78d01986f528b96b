"""Check a source's entry functions, and record how it is to be compiled."""

from dataclasses import dataclass, field, replace

from mlir import ir

from flowir.ir import Pass, error_at, walk
from flowir.passes.workspace.contract import workspace_of
from flowir.targets.host.machine import Machine, planned_threads
from flowir.targets.host.signatures import check_entry_types, entry_functions


@dataclass(frozen=True)
class Configure(Pass, flag="flowir-configure"):
    """Record the CPU, its cache and its threads in the module, and check the entry functions.

    What the module records already stays, unless the option is given. No later pass looks at the
    machine that it runs on.
    """

    cpu: str | None = field(default=None, metadata={"help": "the host, or such as x86-64-v3"})
    threads: int | None = field(default=None, metadata={"help": "workers to plan scratch for"})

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


def set_bounds(module: ir.Operation, bounds: list[tuple[str, int, int, int]]) -> None:
    """Record each (function, argument, dimension, size) in the attribute `flowir.bounds`."""
    functions = entry_functions(module)
    for name, argument, axis, size in bounds:
        if name not in functions:
            raise ValueError(
                f"bounds names {name!r}, but the public functions are {list(functions)}"
            )
        function = functions[name]
        types = function.opview.type.inputs
        where = f"bounds names dimension {axis} of argument {argument} of @{name}"
        if not 0 <= argument < len(types):
            raise ValueError(f"{where}, which has {len(types)} arguments")
        type = types[argument]
        is_ranked = isinstance(type, ir.RankedTensorType | ir.MemRefType)
        if not (is_ranked and 0 <= axis < type.rank and type.is_dynamic_dim(axis)):
            raise ValueError(f"{where}, which is no dynamic dimension of {type}")
        if not 0 <= size < 1 << 63:
            raise ValueError(f"{where}; its bound must be from 0 to 2**63 - 1, not {size}")

        attributes: list[dict[str, ir.Attribute]] = [{} for _ in types]
        if "arg_attrs" in function.attributes:
            attributes = [{a.name: a.attr for a in d} for d in function.attributes["arg_attrs"]]
        sizes = list(attributes[argument].get("flowir.bounds", [-1] * type.rank))
        sizes[axis] = size
        attributes[argument]["flowir.bounds"] = ir.DenseI64ArrayAttr.get(sizes)
        function.attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, attributes)))
