"""The calling conventions of generated kernels and of external ones."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import func, llvm

from flowir.ir import Pass, build, erase, error_at, replace, symbols, terminator, walk
from flowir.passes.workspace.contract import SIZE_FUNCTION
from flowir.runtime.program import CONTEXT_SUFFIX
from flowir.targets.host.native_types import (
    Descriptor,
    i64,
    is_identity,
    memref_at,
    null,
    pointer,
    stack_slot,
    store_word,
    word,
)
from flowir.targets.host.runtime_calls import Runtime, enclosing_function, llvm_attributes


def functions_with(module: ir.Operation, attribute: str) -> dict[str, ir.Operation]:
    """The functions that have an attribute, by name, in order."""
    table = symbols(module).items()
    return {name: op for name, op in table if op.name == "func.func" and attribute in op.attributes}


def kernels_of(module: ir.Operation) -> dict[str, ir.Operation]:
    """The generated kernels, in the order of the rows of a profile."""
    kernels = functions_with(module, "flow.kernel").items()
    return {name: op for name, op in kernels if len(op.regions[0].blocks)}


def externals_of(module: ir.Operation) -> dict[str, ir.Operation]:
    """The declarations of kernels that a back end provides."""
    externals = functions_with(module, "flow.external").items()
    return {name: op for name, op in externals if not len(op.regions[0].blocks)}


@dataclass(frozen=True)
class LowerKernelCalls(Pass, flag="host-lower-kernel-calls", needs="kernels"):
    """Pass kernels addresses instead of whole descriptors, and time them for the profile.

    A generated kernel gets an address and the dynamic sizes of each buffer, which keeps a host
    function of hundreds of calls quick to compile. An external kernel gets its context and an array
    of words, and returns null or the cause of its failure.
    """

    def run(self, op: ir.Operation) -> None:
        runtime, kernels, externals = Runtime(op), kernels_of(op), externals_of(op)
        callers: dict[ir.Operation, None] = {}
        for call in walk(op, "func.call"):
            callee = call.attributes["callee"].value
            with ir.InsertionPoint(call), call.location:
                if callee in kernels:
                    _call_kernel(call, callee)
                elif callee in externals:
                    _call_external(call, callee, runtime)
                else:
                    callers[enclosing_function(call)] = None
        for number, kernel in enumerate(kernels.values()):
            _take_addresses(kernel)
            _time_kernel(kernel, number, runtime)
        for name, external in externals.items():
            _declare_external(external, name)
        for function in walk(op, "func.func"):
            if SIZE_FUNCTION in function.attributes:
                # LLVM 22 vectorizes the overflow tests, and on AVX-512 then drops a mask that
                # is still needed (llvm-project#198197). This keeps them scalar.
                for key, value in llvm_attributes("noimplicitfloat").items():
                    function.attributes[key] = value
        for function in callers:
            # Only a function that calls others can recurse.
            if "flowir.entry_point" not in function.attributes:
                with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
                    runtime.call("flowir_check_stack")


def _is_plain_buffer(type: ir.Type) -> bool:
    return isinstance(type, ir.MemRefType) and is_identity(type) and type.memory_space is None


def _call_kernel(call: ir.Operation, callee: str) -> None:
    arguments = []
    for operand in call.operands:
        if _is_plain_buffer(operand.type):
            arguments += [Descriptor(operand).address(), *build.dynamic_dims(operand)]
        else:
            arguments.append(operand)
    replace(call, func.CallOp([result.type for result in call.results], callee, arguments).results)


def _take_addresses(kernel: ir.Operation) -> None:
    block, location = kernel.regions[0].blocks[0], kernel.location
    originals = list(block.arguments)
    with ir.InsertionPoint.at_block_begin(block), location:
        for original in originals:
            type = original.type
            if _is_plain_buffer(type):
                address = block.add_argument(pointer(), location)
                dynamic = sum(map(type.is_dynamic_dim, range(type.rank)))
                sizes = [block.add_argument(ir.IndexType.get(), location) for _ in range(dynamic)]
                original.replace_all_uses_with(memref_at(type, address, sizes))
            else:
                original.replace_all_uses_with(block.add_argument(type, location))
    for _ in originals:
        block.erase_argument(0)
    _set_type(kernel, [argument.type for argument in block.arguments], kernel.opview.type.results)
    for key, value in llvm_attributes("noinline", "nounwind").items():
        kernel.attributes[key] = value


def _set_type(function: ir.Operation, inputs: list[ir.Type], results: list[ir.Type]) -> None:
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))
    if "arg_attrs" in function.attributes:
        del function.attributes["arg_attrs"]


def _time_kernel(kernel: ir.Operation, number: int, runtime: Runtime) -> None:
    blocks = kernel.regions[0].blocks
    with ir.InsertionPoint.at_block_begin(blocks[0]):
        began = runtime.call("flowir_kernel_begin", [], i64())
    for block in blocks:
        if terminator(block).name == "func.return":
            with ir.InsertionPoint.at_block_terminator(block):
                runtime.call("flowir_kernel_end", [word(number), began])


def _call_external(call: ir.Operation, callee: str, runtime: Runtime) -> None:
    if len(call.results):
        raise error_at(call, "an external kernel writes into its arguments and returns nothing")
    values = []
    for operand in call.operands:
        if isinstance(operand.type, ir.MemRefType):
            buffer = Descriptor(operand)
            values += [buffer.address(), *buffer.sizes()]
        else:
            values.append(operand)
    words = stack_slot(i64(), len(values), enclosing_function(call))
    for position, value in enumerate(values):
        store_word(value, words, position)
    context = llvm.AddressOfOp(pointer(), callee + CONTEXT_SUFFIX).result
    message = func.CallOp([pointer()], callee, [context, words]).result
    with build.if_then(llvm.ICmpOp(llvm.ICmpPredicate.ne, message, null()).result):
        runtime.fail(message)
    erase(call)


def _declare_external(external: ir.Operation, name: str) -> None:
    _set_type(external, [pointer()] * 2, [pointer()])
    with ir.InsertionPoint(external):
        linkage = ir.Attribute.parse("#llvm.linkage<extern_weak>")  # The context may be null.
        llvm.GlobalOp(ir.IntegerType.get_signless(8), name + CONTEXT_SUFFIX, linkage)
