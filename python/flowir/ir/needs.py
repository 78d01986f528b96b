"""The forms of IR that passes need. One that is run alone on an earlier form says what it lacks."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from mlir import ir

from flowir.errors import FlowIRError
from flowir.ir.diagnostics import error_at
from flowir.ir.queries import ancestors, walk
from flowir.ir.values import is_tensor

Form = Literal[
    "generics",
    "regions",
    "executables",
    "buffers",
    "kernels",
    "bytes",
    "modules",
    "blocks",
    "loops",
]


class Need(NamedTuple):
    words: str
    is_lacking: Callable[[ir.Operation], bool]
    """Whether an op outside all dispatches shows that the IR does not have the form yet."""
    remedy: str
    after: Form | None = None


def _on_tensors(op: ir.Operation) -> bool:
    return any(map(is_tensor, (*op.operands, *op.results)))


def is_unnormalized(op: ir.Operation) -> bool:
    """Whether `op` computes on tensors, but is not a generic yet."""
    name = op.name
    if name.startswith(("arith.", "math.")):
        return len(op.operands) > 0 and is_tensor(op.operands[0])
    return name.startswith(("linalg.", "tosa.")) and name != "linalg.generic" and _on_tensors(op)


def _is_undispatched(op: ir.Operation) -> bool:
    return is_unnormalized(op) or (op.name.startswith("linalg") and _on_tensors(op))


def _named(*names: str) -> Callable[[ir.Operation], bool]:
    return lambda op: op.name in names


def _has_workspace(op: ir.Operation) -> bool:
    arguments = [x for region in op.regions for block in region for x in block.arguments]
    return any(x.type == ir.Type.parse("!mem.workspace") for x in arguments)


NEEDS: dict[Form, Need] = {
    "generics": Need("work on tensors as generics", is_unnormalized, "input-normalize"),
    "regions": Need("work on tensors in dispatches", _is_undispatched, "flow-form-dispatches"),
    "executables": Need(
        "outlined dispatches", _named("flow.dispatch_region"), "flow-outline-dispatches", "regions"
    ),
    "buffers": Need("a host program on buffers", _on_tensors, "place-buffers", "executables"),
    "kernels": Need("generated kernels", _named("flow.launch"), "cpu-generate-kernels", "buffers"),
    "bytes": Need("the workspace as bytes", _has_workspace, "lower-workspace", "kernels"),
    "modules": Need("outlined launches", _named("gpu.launch"), "cuda-outline-launches", "bytes"),
    "blocks": Need("blocks", lambda op: "sched.block" in op.attributes, "sched-form-blocks"),
    "loops": Need("loops without blocks", _named("sched.block"), "sched-strip-blocks"),
}


def _first_lack(root: ir.Operation, form: Form) -> tuple[Need, ir.Operation] | None:
    need = NEEDS[form]
    if need.after and (earlier := _first_lack(root, need.after)):
        return earlier
    for op in filter(need.is_lacking, (root, *walk(root))):
        around = {outer.name for outer in ancestors(op)}
        if around.isdisjoint(("flow.executable", "flow.dispatch_region")):
            return need, op
    return None


@contextmanager
def needing(form: Form | None, flag: str, root: ir.Operation) -> Iterator[None]:
    """Warn if `root` lacks the form. The pass still runs, since part of the IR may suit it."""
    if form is None or (lack := _first_lack(root, form)) is None:
        yield
        return
    need, op = lack
    cause = f"pass '{flag}' needs {NEEDS[form].words}, but finds this '{op.name}'"
    complaint = error_at(op, f"{cause}; run --{need.remedy} first")
    warnings.warn(str(complaint), stacklevel=2)
    try:
        yield
    except (FlowIRError, MemoryError):
        raise
    except Exception as error:
        raise complaint from error
