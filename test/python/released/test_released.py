"""What a release offered keeps working, and what it stored still opens.

Each folder here was written by its release, with `--cpu=x86-64`. Never write one again: it stands
for the programs and files that users have.
"""

import json
import pkgutil
import platform
from pathlib import Path

import numpy as np
import pytest
from mlir import ir
from released.surface import command_flags, parameters

import flowir
import flowir.passes
from flowir.compiler import build
from flowir.ir import new_context
from flowir.ir.discovery import builtin_passes
from flowir.options import CompileOptions
from flowir.schedule import Trace

STORED = Path(__file__).with_name("0.1.0")
SURFACE = json.loads((STORED / "surface.json").read_text(encoding="utf-8"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL")
NEXT = {
    "input": "flow",
    "flow": "buffers",
    "buffers": "kernels",
    "kernels": "memory",
    "memory": "host",
}
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored code is for x86-64")


@pytest.mark.parametrize("path", SURFACE["names"])
def test_every_released_call_still_binds(path):
    old, new = SURFACE["names"][path], parameters(path)
    if not old:
        return  # It is found, and users do not call it.
    old_order, new_order = ([p[0] for p in each if p[1] in POSITIONAL] for each in (old, new))
    assert new_order[: len(old_order)] == old_order
    now = {name: (kind, default) for name, kind, default in new}
    for name, kind, default in old:
        new_kind, new_default = now.pop(name)
        assert new_kind == kind and default in (None, new_default), name
    required = [name for name, (kind, default) in now.items() if not default and "VAR" not in kind]
    assert required == []


def test_every_released_pass_keeps_its_flag_and_has_a_short_name():
    for flag, path in SURFACE["passes"].items():
        found = pkgutil.resolve_name(path)
        assert found.flag == flag and getattr(flowir.passes, found.__name__) is found


def test_no_two_passes_share_a_short_name():
    flags = {each.flag for each in builtin_passes().values()}
    own = {
        f for f, each in flowir.ir.passes.PASSES.items() if each.__module__.startswith("flowir.")
    }
    assert flags == own


def test_former_paths_work_in_import_statements():
    import flowir.passes.memory.workspace
    from flowir.passes.memory.placement import PlaceBuffers

    assert PlaceBuffers is flowir.passes.PlaceBuffers
    assert flowir.passes.memory.workspace.AllocateWorkspace is flowir.passes.AllocateWorkspace
    with pytest.raises(ImportError):
        from flowir.passes.memory.placement import Placer  # noqa: F401


@pytest.mark.parametrize("command", SURFACE["commands"])
def test_every_released_flag_is_still_there(command):
    assert set(SURFACE["commands"][command]) <= set(command_flags(command))


def check_model(exe):
    x = np.random.default_rng(0).standard_normal((7, 8), np.float32)
    weights = np.exp(4 * x @ ((np.outer(range(8), range(24)) % 5 - 2) / 8))
    np.testing.assert_allclose(exe(x, 2), weights / weights.sum(1, keepdims=True), atol=1e-5)


@on_x86
@pytest.mark.parametrize("name", ["model", "blas", "cuda-sim"])
def test_stored_artifacts_run(name):
    check_model(flowir.load(STORED / f"{name}.flowir"))


@on_x86
@pytest.mark.parametrize("phase", NEXT)
def test_stored_ir_carries_on_from_each_phase(phase):
    module = ir.Module.parseFile(str(STORED / f"after-{phase}.mlir"), new_context())
    check_model(build(module, CompileOptions(threads=2), start=NEXT[phase]))


def test_a_stored_trace_replays_and_stored_blocks_compile():
    schedule = flowir.Schedule(STORED / "matmul.mlir")
    schedule.replay(Trace.load(STORED / "trace.json"))
    a, b = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    for source in (schedule.module, STORED / "scheduled.mlir"):
        np.testing.assert_allclose(flowir.compile(source)(a, b), a @ b, atol=1e-4)
