"""Turn loads and stores of globals into arguments and results, so that functions are pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, scf, tensor

from flowir.analysis.calls import CallGraph
from flowir.analysis.control import blocks_of, operations
from flowir.ir import Pass, ancestors, erase, error_at, replace, run_pipeline, walk
from flowir.ir.functions import callee_name
from flowir.ir.state import STATE, state_globals
from flowir.passes.input.checks import GLOBAL_LOADS, GLOBAL_STORE, WITH_SCALAR_BODY
from flowir.passes.input.normalize.ops import Normalize

_ACCESSES = (*GLOBAL_LOADS, GLOBAL_STORE, "func.call")
_CARRIERS = ("scf.if", "scf.for", "scf.while")

Current = dict[str, ir.Value]
"""The value of each global at one point of a function."""


@dataclass(frozen=True)
class ThreadState(Pass, flag="input-thread-state"):
    """Pass each mutable `ml_program.global` through the calls, branches and loops that use it.

    A function gains an argument for each global that it may reach, and a result for each that it
    may change. The global stays, to give the initial value. One that is not mutable becomes a
    constant.

    ```mlir
    func.func @main(%x: tensor<4xf32>) {
      ml_program.global_store @last = %x : tensor<4xf32>
      return
    ```
    becomes
    ```mlir
    func.func @main(%x: tensor<4xf32>, %last: tensor<4xf32> {flowir.state = @last})
        -> (tensor<4xf32> {flowir.state = @last}) {
      return %x : tensor<4xf32>
    ```
    """

    def run(self, op: ir.Operation) -> None:
        if not (declared := state_globals(op)):
            return
        _inline_constants(op, declared)
        for each in declared.values():
            if "is_mutable" in each.attributes:
                _make_tensor(each)
                each.attributes["sym_visibility"] = ir.StringAttr.get("public")
            else:
                erase(each)
        graph = CallGraph(op)
        stored = _reached(graph, (GLOBAL_STORE,))
        if jumping := [f for n, f in graph.functions.items() if stored[n] and blocks_of(f)[1:]]:
            # Placement updates a tensor in place through `scf`, but copies it at a `cf` branch.
            for function in jumping:
                run_pipeline(function, ["lift-cf-to-scf"])
            Normalize().run(op)
            graph = CallGraph(op)
        threader = _Threader(graph, declared)
        for name, function in graph.functions.items():
            if threader.used[name]:
                threader.function(name, function)


def _global_name(access: ir.Operation) -> str:
    return access.attributes["global"].value


def _inline_constants(module: ir.Operation, declared: dict[str, ir.Operation]) -> None:
    for load in walk(module, GLOBAL_LOADS):
        attributes = declared[_global_name(load)].attributes
        if "is_mutable" not in attributes:
            with ir.InsertionPoint(load), load.location:
                replace(load, [arith.ConstantOp(load.result.type, attributes["value"]).result])


def _make_tensor(declaration: ir.Operation) -> None:
    """A scalar is kept as a tensor of no dimensions."""
    attributes = declaration.attributes
    if not isinstance(element := attributes["type"].value, ir.RankedTensorType):
        type = ir.RankedTensorType.get([], element, loc=declaration.location)
        attributes["type"] = ir.TypeAttr.get(type)
        if "value" in attributes:
            attributes["value"] = ir.DenseElementsAttr.get_splat(type, attributes["value"])


def _reached(graph: CallGraph, kinds: Sequence[str]) -> dict[str, list[str]]:
    """For each function, the globals that such ops in it or in its callees name."""
    found = {name: set(map(_global_name, walk(op, kinds))) for name, op in graph.functions.items()}

    def update(name: str) -> bool:
        before = len(found[name])
        found[name].update(*(found[callee] for callee in graph.callees[name]))
        return len(found[name]) > before

    graph.summarize(update)
    return {name: sorted(names) for name, names in found.items()}


class _Threader:
    def __init__(self, graph: CallGraph, declared: dict[str, ir.Operation]) -> None:
        self.used = _reached(graph, (*GLOBAL_LOADS, GLOBAL_STORE))
        self._changed = _reached(graph, (GLOBAL_STORE,))
        self._declared = declared

    def _types(self, names: Iterable[str]) -> list[ir.Type]:
        return [self._declared[name].attributes["type"].value for name in names]

    def function(self, name: str, op: ir.Operation) -> None:
        used, changed, type = self.used[name], self._changed[name], op.opview.type
        for side, count, names in (
            ("arg_attrs", len(type.inputs), used),
            ("res_attrs", len(type.results), changed),
        ):
            given = op.attributes.get(side, [ir.DictAttr.get({})] * count)
            marks = [ir.DictAttr.get({STATE: ir.FlatSymbolRefAttr.get(each)}) for each in names]
            if marks:
                op.attributes[side] = ir.ArrayAttr.get([*given, *marks])
        sides = [*type.inputs, *self._types(used)], [*type.results, *self._types(changed)]
        op.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*sides))
        blocks = blocks_of(op)
        if changed and blocks[1:]:
            raise error_at(op, f"@{name} changes state, but its branches cannot be made `scf` ops")
        current = self._receive(blocks[0], used, op.location)
        for block in blocks:
            self._block(block, dict(current), changed)

    def _receive(self, block: ir.Block, names: list[str], location: ir.Location) -> Current:
        pairs = zip(names, self._types(names), strict=True)
        return {name: block.add_argument(type, location) for name, type in pairs}

    def _block(self, block: ir.Block, current: Current, passed_on: list[str]) -> None:
        """Rewrite a block. Its terminator also gets the globals that are `passed_on`."""
        ops = operations(block)
        for op in ops:
            with ir.InsertionPoint(op), op.location:
                if op.name in GLOBAL_LOADS:
                    value = current[_global_name(op)]
                    is_scalar = value.type != op.result.type
                    replace(op, [tensor.extract(value, []) if is_scalar else value])
                elif op.name == GLOBAL_STORE:
                    value, (type,) = op.operands[0], self._types([_global_name(op)])
                    if value.type != type:
                        value = tensor.from_elements(type, [value])
                    current[_global_name(op)] = value
                    erase(op)
                elif op.name == "func.call":
                    callee = callee_name(op)
                    if given := [current[name] for name in self.used[callee]]:
                        current.update(self._extend(op, given, self._changed[callee]))
                elif len(op.regions) and (accesses := walk(op, _ACCESSES)):
                    self._nested(op, accesses, current)
                elif op is ops[-1] and passed_on:
                    self._extend(op, [current[name] for name in passed_on], [])

    def _nested(self, op: ir.Operation, accesses: list[ir.Operation], current: Current) -> None:
        stores = {_global_name(each) for each in accesses if each.name == GLOBAL_STORE}
        calls = [self._changed[callee_name(each)] for each in accesses if each.name == "func.call"]
        changed = sorted(stores.union(*calls))
        is_kernel = any(each.name in WITH_SCALAR_BODY for each in [op, *ancestors(op)])
        if changed and (op.name not in _CARRIERS or is_kernel):
            raise error_at(op, f"@{changed[0]} cannot be changed inside '{op.name}'")
        is_loop = op.name != "scf.if"
        if changed and not is_loop and not len(op.regions[1].blocks):
            scf.YieldOp([], ip=ir.InsertionPoint(op.regions[1].blocks.append()))
        for block in blocks_of(op):
            received = self._receive(block, changed, op.location) if is_loop else {}
            self._block(block, current | received, changed)
        if changed:
            initial = [current[name] for name in changed] if is_loop else []
            current.update(self._extend(op, initial, changed))

    def _extend(self, op: ir.Operation, operands: list[ir.Value], changed: list[str]) -> Current:
        """Replace `op` by one with more operands, that also gives the `changed` globals."""
        count, types = len(op.results), [*op.results.types, *self._types(changed)]
        attributes = {name: op.attributes[name] for name in op.attributes}
        for side in ("arg_attrs", "res_attrs"):  # Those of a call would be too few.
            attributes.pop(side, None)
        new = ir.Operation.create(
            op.name, types, [*op.operands, *operands], attributes, regions=len(op.regions)
        )
        for old_region, region in zip(op.regions, new.regions, strict=True):
            for block in list(old_region.blocks):
                block.append_to(region)
        results = list(new.results)
        replace(op, results[:count])
        return dict(zip(changed, results[count:], strict=True))
