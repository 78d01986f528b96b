"""`flowir.interpret`: what a program means, by NumPy and without generated code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from flowir.errors import ExecutionError
from flowir.frontends import load_module
from flowir.interpreter import Array, Evaluator, first_unsupported
from flowir.interpreter.control import global_value
from flowir.interpreter.elements import dtype_of
from flowir.ir import custom_op, error_at, new_context, run_pipeline
from flowir.ir.state import state_arguments, tied_results
from flowir.passes.input.checks import CheckInput
from flowir.passes.input.normalize.ops import Normalize
from flowir.runtime.arrays import as_array
from flowir.runtime.names import bind, result_tuple
from flowir.runtime.signature import Signature, Value
from flowir.targets.host.signatures import entry_functions, signatures_of


def interpret(
    source: Any, /, *args: Any, function: str | None = None, seed: int | None = None, **named: Any
) -> Any:
    """Run tensor IR with NumPy. Arguments, results and errors are those of a compiled program.

    source: anything that `flowir.compile` takes, or the IR after the input or the flow phase.
    function: by default `@main`, or the only public function. State starts anew at each call.
    """
    module = load_module(source, new_context())
    with module.context, ir.Location.unknown():
        signature = chosen_signature(module.operation, function)
        make_interpretable(module.operation)
        (arguments,) = bind(signature, args, named, seed=seed)
        results = call(Evaluator(module.operation), signature, arguments)
    names = tuple(value.name for value in signature.results)
    return results[0] if len(results) == 1 else result_tuple(names)(results) or None


def chosen_signature(module: ir.Operation, name: str | None) -> Signature:
    names = list(entry_functions(module))
    if not names:
        raise error_at(module, "there is no entry function: no public func.func has a body")
    if name is None and "main" not in names and len(names) > 1:
        raise ValueError(f"there is no @main, so choose a function from {names}")
    name = name or ("main" if "main" in names else names[0])
    if name not in names:
        raise ValueError(f"no public function {name!r}: there are {names}")
    return signatures_of(module)[name]


def make_interpretable(module: ir.Operation) -> None:
    """Say the ops that have no rule, such as TOSA's, with those that have one, or refuse them."""
    if first_unsupported(module) is not None:
        run_pipeline(module, [CheckInput(), Normalize()])
    if (op := first_unsupported(module)) is not None:
        if custom := custom_op(op):
            raise error_at(op, f"the interpreter does not know what '{custom.name}' computes")
        raise error_at(op, f"the interpreter runs ops on tensors and scalars, not this '{op.name}'")


def call(e: Evaluator, signature: Signature, arguments: Sequence[Any]) -> list[Array]:
    """The results of an entry function, as arrays of their own."""
    arrays = [_checked(*pair) for pair in zip(signature.arguments, arguments, strict=True)]
    signature.check_equal_sizes([word for array in arrays for word in (0, *array.shape)])
    function = e.symbols[signature.name]
    region = function.regions[0]
    arrays = [array.view(dtype_of(v)) for array, v in zip(arrays, region.blocks[0].arguments)]
    state = state_arguments(function)
    try:
        results = e.call(region, [*arrays, *(global_value(e, name) for name in state.values())])
        for result, argument in tied_results(function).items():
            e.globals[state[argument]] = results[result]
        return [np.array(r, order="C").view(v.dtype) for r, v in zip(results, signature.results)]
    except RecursionError:
        raise ExecutionError("the recursion is too deep for the interpreter") from None
    except MemoryError:
        raise ExecutionError("out of memory") from None


def _checked(value: Value, argument: Any) -> Array:
    if value.kind == "scalar":
        return np.array([value.scalar_word(argument)], np.int64).view(value.dtype)[0, ...]
    array = as_array(argument, value.label)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    value.check(array.shape, array.dtype)
    return array
