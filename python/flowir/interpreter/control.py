"""Calls, branches, loops and state. In a body, each point takes its own way."""

from collections.abc import Sequence

import numpy as np
from mlir import ir

from flowir.interpreter.elements import signed, unsigned, width_of, wrapped
from flowir.interpreter.evaluator import Array, Evaluator, rule
from flowir.ir import constant_array
from flowir.ir.functions import callee_name
from flowir.support.dtypes import numpy_dtype


def _chosen(where: Array, new: Sequence[Array], old: Sequence[Array]) -> list[Array]:
    if np.all(where):
        return list(new)
    return [np.where(where, a, b) for a, b in zip(new, old, strict=True)]


@rule("func.call", "flow.dispatch")
def _call(e: Evaluator, op: ir.Operation) -> list[Array]:
    callee = e.symbols[callee_name(op)].regions[0]
    return e.call(callee, e.all(op.operands[: len(callee.blocks[0].arguments)]))


@rule("flow.dispatch_region", "scf.execute_region")
def _region(e: Evaluator, op: ir.Operation) -> list[Array]:
    return e.call(op.regions[0], e.all(op.operands))


@rule("cf.assert")
def _assert(e: Evaluator, op: ir.Operation) -> list[Array]:
    e.check(e[op.operands[0]], op, op.attributes["msg"].value)
    return []


def _branch(e: Evaluator, ways: Sequence[tuple[ir.Region, Array]]) -> list[Array]:
    """Run each region at the points that take it."""
    taken = [(region, where) for region, where in ways if np.any(where)] or ways[:1]
    results: list[Array] | None = None
    for region, where in taken:
        values = e.call(region, (), where) if len(region.blocks) else []
        results = values if results is None else _chosen(where, values, results)
    return results or []


@rule("scf.if")
def _if(e: Evaluator, op: ir.Operation) -> list[Array]:
    condition = e[op.operands[0]]
    return _branch(e, [(op.regions[0], condition), (op.regions[1], ~condition)])


@rule("scf.index_switch")
def _switch(e: Evaluator, op: ir.Operation) -> list[Array]:
    (default, *regions), cases, index = op.regions, list(op.attributes["cases"]), e[op.operands[0]]
    ways = [(region, index == case) for region, case in zip(regions, cases, strict=True)]
    return _branch(e, [*ways, (default, ~np.isin(index, cases))])


@rule("scf.for")
def _for(e: Evaluator, op: ir.Operation) -> list[Array]:
    first, end, step, *carried = e.all(op.operands)
    counter, is_unsigned = op.operands[0], "unsignedCmp" in op.attributes
    # Python's integers do not wrap around when the last step passes the end.
    index, end, step = (
        (unsigned(x, width_of(counter)) if is_unsigned else signed(x)).astype(object)
        for x in (first, end, step)
    )
    e.check((step > 0) | (index >= end), op, "scf.for: the step is not positive")
    while np.any(running := np.asarray(index < end) & e.active):
        values = e.call(op.regions[0], [wrapped(index, counter), *carried], running)
        carried, index = _chosen(running, values, carried), index + step
    return carried


@rule("scf.while")
def _while(e: Evaluator, op: ir.Operation) -> list[Array]:
    before, after = op.regions
    running, *results = e.call(before, e.all(op.operands))
    while np.any(running & e.active):
        again, *values = e.call(before, e.call(after, results, running), running)
        results, running = _chosen(running, values, results), running & again
    return results


def global_value(e: Evaluator, name: str) -> Array:
    """What was last stored in a global, or else its initial value."""
    if name in e.globals:
        return e.globals[name]
    type, value = e.symbols[name].attributes["type"].value, e.symbols[name].attributes.get("value")
    if not isinstance(type, ir.ShapedType):
        return np.asarray(0 if value is None else value.value).astype(numpy_dtype(type))
    if value is None:
        return np.zeros(type.shape, numpy_dtype(type.element_type))
    return constant_array(value)


@rule("ml_program.global_load", "ml_program.global_load_const")
def _load(e: Evaluator, op: ir.Operation) -> Array:
    return global_value(e, op.attributes["global"].value)


@rule("ml_program.global_store")
def _store(e: Evaluator, op: ir.Operation) -> list[Array]:
    e.globals[op.attributes["global"].value] = e[op.operands[0]]
    return []
