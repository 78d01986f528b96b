"""Have back ends compile their marked functions, and call those as external functions."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from mlir import ir
from mlir.dialects import func

from flowir.backends import records, registry
from flowir.backends.backend import Backend, CompiledModule
from flowir.backends.external import External
from flowir.backends.function import Constant, Function
from flowir.backends.inlining import can_inline, inline_calls
from flowir.backends.marks import CODEGEN, COMPOSITE, SYMBOL, mark
from flowir.errors import CompileError
from flowir.ir import Pass, erase, error_at, replace, run_pipeline, symbols, walk
from flowir.ir.diagnostics import describe_exception
from flowir.ir.editing import inline
from flowir.ir.functions import callee_name, is_public
from flowir.ir.remarks import explain
from flowir.support.extras import MissingExtraError
from flowir.support.graphs import post_order

Functions = dict[str, ir.Operation]


@dataclass(frozen=True)
class RunCodegen(Pass, flag="run-codegen"):
    """Compile marked functions with their back ends, and turn their calls into external calls.

    A function is marked by `flow.codegen = "BACKEND"`, and optionally by `flow.symbol`. Those
    that the entry functions reach go to their back ends, in one batch each, in the order of the
    back ends' names. The compiled modules and their constants are added to the module's attributes
    `flow.external_modules` and `flow.external_constants`. A function that its back end declines
    is left to FlowIR. Functions that nothing reaches afterwards are removed.
    """

    entries: tuple[str, ...] = field(
        default=(), metadata={"help": "entry functions, besides the public ones that are unmarked"}
    )
    options: tuple[str, ...] = field(
        default=(), metadata={"help": "options of back ends, each BACKEND.OPTION=VALUE"}
    )
    configured: tuple[Backend, ...] = ()

    def run(self, op: ir.Operation) -> None:
        functions = {name: f for name, f in symbols(op).items() if f.name == "func.func"}
        entries = self._entries(op, functions)
        marked = _reach_marked(entries, functions)
        constants: dict[ir.Attribute, Constant] = {}
        externals = {
            name: External(Function(functions[name], functions), constants) for name in marked
        }
        _check_symbols(op, externals)
        for backend in self._backends(op, [functions[name] for name in marked]):
            batch = [externals[name].function for name in marked if marked[name] == backend.name]
            _compile(op, backend, [function for function in batch if function.refusal is None])

        taken = {name: e for name, e in externals.items() if e.function.refusal is None}
        for name, external in externals.items():
            refusal = external.function.refusal
            verdict = f"took '{name}'" if refusal is None else f"declined '{name}': {refusal}"
            explain("backends", functions[name], f"the back end '{marked[name]}' {verdict}")
            if name not in taken:
                _give_back(external.function, functions)
        for call in walk(op, "func.call"):
            if callee := taken.get(callee_name(call)):
                with ir.InsertionPoint(call), call.location:
                    replace(call, callee.call(list(call.operands)))
        for name, external in taken.items():
            _replace_function(external, marked[name], is_entry=name in entries)
        # So that FlowIR can fuse what was declined with its surroundings.
        for name in externals.keys() - taken.keys():
            for call in walk(op, "func.call"):
                if callee_name(call) == name and _is_leaf(functions[name]):
                    inline(call, functions[name], call.operands)
        _remove_dead_functions(op, [functions[name] for name in taken])

    def _entries(self, module: ir.Operation, functions: Functions) -> list[str]:
        """The entry functions, which become the only public ones."""
        for name in self.entries:
            if name not in functions or functions[name].opview.is_external:
                known = ", ".join(name for name, f in functions.items() if not f.opview.is_external)
                raise error_at(module, f"unknown entry function '{name}'; the module has {known}")
        public = [name for name, function in functions.items() if is_public(function)]
        entries = [*self.entries, *(name for name in public if not mark(functions[name], CODEGEN))]
        if public and not entries:
            cause = "every public function belongs to a back end; add one that calls them"
            raise error_at(functions[public[0]], f"there is no entry function: {cause}")
        for name in {*public, *entries}:
            if is_public(functions[name]) != (name in entries):
                visibility = "public" if name in entries else "private"
                functions[name].attributes["sym_visibility"] = ir.StringAttr.get(visibility)
        return entries

    def _backends(self, module: ir.Operation, marked: list[ir.Operation]) -> list[Backend]:
        where = module
        try:
            for where in marked:
                registry.backend_class(str(mark(where, CODEGEN)))
            where = module
            names = sorted({str(mark(function, CODEGEN)) for function in marked})
            return registry.select(names, self.options, self.configured)
        except (TypeError, ValueError) as error:
            raise error_at(where, str(error)) from None


def _is_leaf(function: ir.Operation) -> bool:
    # An alloca lives as long as its function, so it must not move into a caller's loop.
    return can_inline(function) and not walk(function, ("func.call", "memref.alloca"))


def _reach_marked(entries: list[str], functions: Functions) -> dict[str, str]:
    """The marked functions that the entries reach, in the module's order, and their back ends.

    What a marked function calls is part of it, whoever else that may be marked for.
    """

    def callees(name: str) -> Iterator[str]:
        function = functions[name]
        return map(callee_name, [] if mark(function, CODEGEN) else walk(function, "func.call"))

    reached = set(post_order(entries, callees))
    owners = {name: mark(f, CODEGEN) for name, f in functions.items() if name in reached}
    return {name: owner for name, owner in owners.items() if owner}


def _check_symbols(module: ir.Operation, externals: dict[str, External]) -> None:
    used = set(symbols(module)) | records.recorded_symbols(module)
    for name, external in externals.items():
        function = external.function
        is_own_name = function.symbol == name and name not in records.recorded_symbols(module)
        if function.symbol in used and not is_own_name:
            raise error_at(function.source, f"the symbol '{function.symbol}' is already in use")
        if is_own_name and is_public(function.source):
            raise error_at(function.source, f"an entry needs a '{SYMBOL}' that is not its name")
        used.add(function.symbol)


class _Batch:
    """The functions for one back end. It notes which is in hand, to name that in a failure."""

    def __init__(self, functions: list[Function]) -> None:
        self.functions = self.suspects = functions

    def __len__(self) -> int:
        return len(self.functions)

    def __iter__(self) -> Iterator[Function]:
        for function in self.functions:
            self.suspects = [function]
            yield function
        self.suspects = self.functions


def _compile(module: ir.Operation, backend: Backend, functions: list[Function]) -> None:
    if not functions:
        return
    batch = _Batch(functions)
    try:
        compiled = backend.compile(batch)
        if not isinstance(compiled, CompiledModule | None):
            raise TypeError(f"compile() must return a CompiledModule or None, not {compiled!r}")
        accepted = [function for function in functions if function.refusal is None]
        if compiled is None:
            for function in accepted:
                function.decline("it compiled nothing")
        elif accepted:
            records.record(module, backend.name, compiled, accepted)
    except MissingExtraError:
        raise
    except Exception as error:
        names = ", ".join(f"'{function.symbol}'" for function in batch.suspects)
        cause = str(error) if isinstance(error, CompileError) else describe_exception(error)
        message = f"the back end '{backend.name}' failed on {names}: {cause}"
        raise error_at(batch.suspects[0].source, message) from error


def _give_back(function: Function, functions: Functions) -> None:
    source = function.source
    if not function.has_body:
        cause = f"'{function.symbol}' has no body, and the back end '{mark(source, CODEGEN)}'"
        raise error_at(source, f"{cause} declined it: {function.refusal}")
    inline_calls(source, functions)


def _replace_function(external: External, backend: str, is_entry: bool) -> None:
    """Put the declaration in the function's place. An entry stays, as a call of it."""
    source = external.function.source
    with ir.InsertionPoint(source), source.location:
        external.declare(backend)
        if is_entry:
            name, type = source.attributes["sym_name"].value, source.opview.type
            entry = func.FuncOp(name, type)
            with ir.InsertionPoint(entry.add_entry_block()):
                func.ReturnOp(external.call(list(entry.arguments)))


def _remove_dead_functions(module: ir.Operation, replaced: list[ir.Operation]) -> None:
    for function in replaced:
        erase(function)
    run_pipeline(module, ["symbol-dce"])
    # Whatever is left, FlowIR compiles.
    for function in symbols(module).values():
        for key in (CODEGEN, SYMBOL, COMPOSITE):
            if key in function.attributes:
                del function.attributes[key]
