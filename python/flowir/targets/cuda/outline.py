"""Give each launch a `gpu.module` of its own, with a signature of plain words."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith, gpu, llvm, memref, nvvm, vector

from flowir.ir import (
    Pass,
    build,
    captured_values,
    clone,
    constant_value,
    defining_op,
    error_at,
    has_uses,
    is_pure,
    symbols,
    walk,
)
from flowir.ir.functions import callee_name
from flowir.ir.queries import fingerprint
from flowir.ir.state import state_globals
from flowir.targets.host.arithmetic import DIVISIONS, guard_division
from flowir.targets.host.native_types import i64, strides_and_offset
from flowir.targets.host.runtime_calls import Runtime, enclosing_function
from flowir.targets.host.runtime_ops import if_failed

MESSAGES = "cuda.messages"
_MOST_PARAMETERS = 512
_AXES = (gpu.Dimension.x, gpu.Dimension.y, gpu.Dimension.z)


@dataclass(frozen=True)
class OutlineLaunches(Pass, flag="cuda-outline-launches", needs="bytes"):
    """Turn each `gpu.launch` into a kernel and a `gpu.launch_func`.

    A buffer is passed as its address and those of its sizes and strides that are not static. A
    failed `cf.assert` stores its number in a status word and ends the thread: a trap would ruin the
    whole CUDA context. The module's `cuda.messages` lists the texts. In a module with state, every
    kernel first reads that word, so that nothing is written after a failure. Equal launches share
    one kernel.
    """

    def run(self, op: ir.Operation) -> None:
        outliner = _Outliner(op)
        for launch in walk(op, "gpu.launch"):
            with launch.location:
                outliner.outline(launch)
        op.attributes["gpu.container_module"] = ir.UnitAttr.get()
        op.attributes[MESSAGES] = ir.ArrayAttr.get(list(map(ir.StringAttr.get, outliner.messages)))


def _sink_inputs(launch: ir.Operation) -> None:
    """Copy constants into the kernel, and vectors, which cannot be its parameters."""
    body = launch.regions[0].blocks[0]
    while True:
        sunk = dict.fromkeys(
            op
            for value in captured_values(launch)
            if (op := defining_op(value)) is not None and not op.regions and is_pure(op)
            if not op.operands
            and op.name != "memref.get_global"
            or isinstance(value.type, ir.VectorType)
        )
        if not sunk:
            return
        mapping: dict[ir.Value, ir.Value] = {}
        for op in sunk:
            with ir.InsertionPoint.at_block_begin(body):
                mapping.update(zip(op.results, clone(op, {}).results))
        for user in walk(launch):
            for number, operand in enumerate(user.operands):
                if operand in mapping:
                    user.operands[number] = mapping[operand]


def _parameters(value: ir.Value) -> list[ir.Value]:
    type = value.type
    if isinstance(type, ir.VectorType) and type.rank == 1:
        return [vector.extract(value, [], [lane]) for lane in range(type.shape[0])]
    if not isinstance(type, ir.MemRefType):
        if not isinstance(type, ir.IndexType | ir.IntegerType | ir.FloatType):
            raise error_at(value, f"a {type} cannot be passed to a GPU kernel")
        return [value]
    base, *numbers = memref.ExtractStridedMetadataOp(value).results
    return [base, *(number for number, fixed in zip(numbers, _layout(type)) if fixed is None)]


def _layout(type: ir.MemRefType) -> list[int | None]:
    """The offset, the sizes and the strides."""
    strides, offset = strides_and_offset(type)
    return [offset, *(size if size >= 0 else None for size in type.shape), *strides]


def _rebuilt(type: ir.Type, parameters: list[ir.Value]) -> ir.Value:
    if isinstance(type, ir.VectorType):
        return vector.from_elements(type, parameters)
    if not isinstance(type, ir.MemRefType):
        return parameters[0]
    layout, given = _layout(type), iter(parameters[1:])
    groups = layout[:1], layout[1 : 1 + type.rank], layout[1 + type.rank :]
    dynamic = [[next(given) for fixed in group if fixed is None] for group in groups]
    unknown = ir.ShapedType.get_dynamic_size()
    static = [[unknown if fixed is None else fixed for fixed in group] for group in groups]
    return memref.ReinterpretCastOp(type, parameters[0], *dynamic, *static).result


def _pointer(address: ir.Value) -> ir.Value:
    return llvm.inttoptr(llvm.PointerType.get(1), address)


def _test_status(predicate: arith.CmpIPredicate, address: ir.Value) -> ir.Value:
    """Compare the status word with zero."""
    i32 = ir.IntegerType.get_signless(32)
    return arith.cmpi(predicate, llvm.load(i32, _pointer(address)), build.constant(0, i32))


class _Outliner:
    def __init__(self, module: ir.Operation) -> None:
        self._body = module.regions[0].blocks[0]
        self._symbols = symbols(module)
        self._runtime = Runtime(module)
        self._names: set[str] = set()
        self.messages: dict[str, int] = {}
        self._kernels: dict[bytes, str] = {}
        checks = (walk(launch, "cf.assert") for launch in walk(module, "gpu.launch"))
        self._stops_after_failure = bool(state_globals(module)) and any(checks)

    def _fresh_name(self, launch: ir.Operation) -> str:
        stem = enclosing_function(launch).attributes["sym_name"].value
        stem = re.sub("^(?![A-Za-z])", "k", re.sub("[^A-Za-z0-9_]", "_", stem[:80]))
        # The suffix also keeps the name from being one of PTX's own words.
        names = (f"{stem}_kernel{number or ''}" for number in itertools.count())
        name = next(n for n in names if n not in self._names and n not in self._symbols)
        self._names.add(name)
        return name

    def outline(self, launch: ir.Operation) -> None:
        _sink_inputs(launch)
        view, name, inputs = launch.opview, self._fresh_name(launch), captured_values(launch)
        grid = view.gridSizeX, view.gridSizeY, view.gridSizeZ
        block = view.blockSizeX, view.blockSizeY, view.blockSizeZ
        with ir.InsertionPoint(launch):
            groups = [_parameters(value) for value in inputs]
            operands = [value for group in groups for value in group]
            if self._stops_after_failure or walk(launch, "cf.assert"):
                operands.append(self._runtime.call("flowir_cuda_status", [], i64()))
            if len(operands) > _MOST_PARAMETERS:
                raise error_at(launch, f"a GPU kernel takes at most {_MOST_PARAMETERS} parameters")
            call = gpu.LaunchFuncOp(
                [name, name],
                grid,
                block,
                operands,
                dynamic_shared_memory_size=view.dynamicSharedMemorySize,
            )
        with ir.InsertionPoint(self._body):
            container = gpu.GPUModuleOp(name).regions[0].blocks.append()
        sizes = [constant_value(size) for size in block]
        with ir.InsertionPoint(container):
            for callee in dict.fromkeys(map(callee_name, walk(launch, "func.call"))):
                copy = clone(self._symbols[callee], {})
                copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
            type = ir.FunctionType.get([value.type for value in operands], [])
            kernel = gpu.GPUFuncOp(
                type, name, kernel=True, known_block_size=None if None in sizes else sizes
            )
        # Without this, ptxas spills a few registers when that lets one more block fit on a core.
        kernel.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 1)
        entry = kernel.add_entry_block()
        with ir.InsertionPoint(entry):
            if self._stops_after_failure:
                with build.if_then(_test_status(arith.CmpIPredicate.ne, entry.arguments[-1])):
                    nvvm.exit()
            given = iter(entry.arguments)
            mapping = {
                value: _rebuilt(value.type, [next(given) for _ in group])
                for value, group in zip(inputs, groups)
            }
            self._copy_body(launch.regions[0].blocks[0], mapping)
        launch.erase()
        for check in walk(kernel, "cf.assert"):
            self._report(check, entry.arguments[-1])
        for division in walk(container.owner, DIVISIONS):
            with ir.InsertionPoint(division), division.location:
                guard_division(division)
        if (twin := self._kernels.setdefault(fingerprint(kernel), name)) != name:
            call.attributes["kernel"] = ir.SymbolRefAttr.get([twin, twin])
            container.owner.erase()
            self._names.remove(name)

    def _copy_body(self, body: ir.Block, mapping: dict[ir.Value, ir.Value]) -> None:
        queries = itertools.product(
            (gpu.block_id, gpu.thread_id, gpu.grid_dim, gpu.block_dim), _AXES
        )
        for argument, (query, axis) in zip(body.arguments, queries, strict=True):
            if has_uses(argument):
                mapping[argument] = query(axis)
        for op in list(body.operations)[:-1]:
            clone(op, mapping)
        gpu.ReturnOp([])

    def _report(self, check: ir.Operation, status: ir.Value) -> None:
        i32 = ir.IntegerType.get_signless(32)
        with ir.InsertionPoint(check), check.location, if_failed(check) as message:
            number = self.messages.setdefault(message, len(self.messages) + 1)
            # The first failure is kept: later kernels run on what it left undone.
            with build.if_then(_test_status(arith.CmpIPredicate.eq, status)):
                llvm.store(build.constant(number, i32), _pointer(status))
            nvvm.exit()
        check.erase()
