"""The `c` back end: elementwise ops and reductions as C. It is the template for a new back end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlir import ir

from flowir.backends.backend import Backend, CompiledModule, Pattern
from flowir.backends.c.scalars import why_untranslatable
from flowir.backends.c.source import SourceFile
from flowir.backends.function import Function
from flowir.backends.system_compiler import compile_c
from flowir.ir import NoMatch
from flowir.ir.generics import Generic


def _match_elementwise(op: ir.Operation) -> list[ir.Operation] | None:
    view = Generic.of(op)
    # Plain copies stay with FlowIR, which fuses them into their readers.
    return [op] if view and not view.reductions and view.moved is None else None


def _match_reduction(op: ir.Operation) -> list[ir.Operation] | None:
    view = Generic.of(op)
    if view is None or not view.reductions:
        return None
    # Where no input spans all the loops it is a matrix product, which plain loops run badly.
    loops = set(range(view.loop_count)) - view.unit_loops
    return [op] if any(loops <= set(view.loops[n]) for n in range(view.input_count)) else None


def _is_translatable(ops: Sequence[ir.Operation]) -> bool | NoMatch:
    reason = next(filter(None, map(why_untranslatable, ops)), None)
    return reason is None or NoMatch(reason)


@dataclass(frozen=True)
class C(Backend):
    """One loop nest for each op, on one thread, with temporaries in the workspace."""

    name = "c"
    patterns = (
        Pattern("elementwise", _match_elementwise, _is_translatable),
        Pattern("reduction", _match_reduction, _is_translatable),
    )

    compiler: str | None = None
    """The command. The default is `$CC`, or else `cc`."""
    flags: tuple[str, ...] = ("-O2",)
    source_path: str | None = None
    """A file to write the C to, for reading."""

    def compile(self, functions: Iterable[Function]) -> CompiledModule | None:
        source, kernels = SourceFile(), {}
        for function in functions:
            with function.declining():
                kernels[function] = source.add(function)
        if self.source_path:
            Path(self.source_path).write_text(source.text(), encoding="utf-8")
        return compile_c(source.text(), kernels, self.compiler, self.flags)
