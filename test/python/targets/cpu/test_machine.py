"""Code depends on the machine that the IR records, and not on the one that compiles it."""

import os

import numpy as np
import pytest
from cpu_programs import Program, whole_numbers
from mlir import ir

import flowir
from flowir.cli.compile import main as flowir_compile
from flowir.compiler import build
from flowir.ir import new_context, run_pipeline, walk
from flowir.kernel.lift import lift
from flowir.options import CompileOptions
from flowir.pipelines import phases_between
from flowir.targets.host import machine


def two_products():
    """One with constant weights, and one whose blocks depend on the cache and the threads."""
    p = Program()
    a, b = p.argument(whole_numbers(900, 8)), p.constant(whole_numbers(8, 150))
    first, c = p.named(a.array @ b.array, "matmul", [a, b]), p.argument(whole_numbers(150, 70))
    second = p.named(first.array @ c.array, "matmul", [first, c])
    return p.text(second), (a.array, c.array), second.array


def move_to_another_host(monkeypatch):
    monkeypatch.setattr(machine, "host_l2_bytes", lambda: 64 << 20)
    monkeypatch.setattr(machine, "host_cpu_name", lambda: "cortex-a53")
    monkeypatch.setattr(machine, "host_architecture", lambda: "aarch64")
    monkeypatch.setattr(machine, "host_features", lambda: ("fp-armv8", "neon"))
    cores = {0} if flowir.runtime.cpu.thread_count(None) > 1 else set(range(5))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: cores)


def after(phase, text, start="input", **options):
    module = ir.Module.parse(text, new_context())
    passes = phases_between(CompileOptions(**options), start, phase)
    with module.context, ir.Location.unknown():
        run_pipeline(module, list(passes.values()))
    return module


@pytest.mark.parametrize("cpu", ["x86-64-v3", "aarch64"])
def test_a_named_cpu_gets_the_same_artifact_from_any_host(cpu, tmp_path, monkeypatch):
    source, here, there = (tmp_path / name for name in ("a.mlir", "here.flowir", "there.flowir"))
    source.write_text(two_products()[0])
    assert not flowir_compile([str(source), f"--cpu={cpu}", "-o", str(here)])
    move_to_another_host(monkeypatch)
    assert not flowir_compile([str(source), f"--cpu={cpu}", "-o", str(there)])
    assert here.read_bytes() == there.read_bytes()


def test_later_phases_follow_the_recorded_cache_and_not_their_host(monkeypatch):
    stored = after("buffers", two_products()[0], threads=1)
    here = str(after("kernels", str(stored), start="kernels"))
    move_to_another_host(monkeypatch)
    assert str(after("kernels", str(stored), start="kernels")) == here

    def kernels_with(l2_bytes):
        with stored.context:
            size = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), l2_bytes)
        stored.operation.attributes["flowir.l2_bytes"] = size
        return [str(op) for op in after("kernels", str(stored), start="kernels").body]

    assert kernels_with(1 << 16) != kernels_with(1 << 26)


def test_the_host_has_its_own_cache_recorded(monkeypatch):
    move_to_another_host(monkeypatch)
    attributes = after("input", two_products()[0]).operation.attributes
    assert attributes["flowir.l2_bytes"].value == 64 << 20


def test_a_bad_record_of_the_machine_is_refused():
    text = f"module attributes {{flowir.threads = 0}} {{ {two_products()[0]} }}"
    with pytest.raises(flowir.CompileError, match=r"flowir\.threads must be a positive integer"):
        flowir.compile(text)


def test_a_packed_layout_reaches_the_generator():
    module = after("buffers", two_products()[0], cpu="x86-64-v3")
    with module.context, ir.Location.unknown():
        stages = [s for op in walk(module.operation, "flow.executable") for s in lift(op).stages]
    assert [factor.packing.width for stage in stages for factor in stage.packed] == [16]


@pytest.mark.parametrize("record", [None, [1, 3, 1], [0, 64, 1], [7, 16, 1]])
def test_packed_weights_with_no_record_or_a_wrong_one(record):
    """Version 0.1.0 recorded neither the layout nor the cache."""
    text, arguments, expected = two_products()
    module = after("flow", text, threads=2)
    del module.operation.attributes["flowir.l2_bytes"]
    (op,) = (op for op in walk(module.operation) if "flowir.packed" in op.attributes)
    del op.attributes["flowir.packed"]
    if record:
        op.attributes["flowir.packed"] = ir.DenseI64ArrayAttr.get(record, module.context)
    executable = build(module, CompileOptions(threads=2), start="buffers")
    np.testing.assert_array_equal(executable(*arguments), expected)
