"""Handles, refusals and traces."""

import json
import subprocess
import sysconfig
from pathlib import Path

import pytest
from mlir import ir
from schedule_programs import example, gather_scatter, matmul

import flowir
from flowir import ScheduleError
from flowir.ir import new_context
from flowir.schedule import Trace


@pytest.fixture(scope="module")
def recorded():
    return example.cpu_schedule()


def test_a_trace_is_python(recorded):
    sch = flowir.Schedule(example.F32_PROGRAM)
    exec(str(recorded.trace), {"sch": sch})
    assert str(sch.module) == str(recorded.module)


def test_a_lone_loop_is_unpacked_in_python():
    first, second = gather_scatter.schedule(), gather_scatter.schedule()
    first.unroll(*first.get_loops("B"))
    exec(str(first.trace), {"sch": second})
    assert str(second.module) == str(first.module)


def test_a_trace_replays_from_json_and_through_flowir_opt(recorded, tmp_path):
    recorded.trace.save(tmp_path / "trace.json")
    sch = flowir.Schedule(example.F32_PROGRAM)
    sch.replay(Trace.load(tmp_path / "trace.json"))
    assert str(sch.module) == str(recorded.module) and sch.trace == recorded.trace

    command = [
        Path(sysconfig.get_path("scripts"), "flowir-opt"),
        "--sched-apply-trace=file=trace.json",
    ]
    done = subprocess.run(
        command, input=example.F32_PROGRAM, cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == str(recorded.module).strip()


def step(primitive, *arguments, results=None):
    return {"primitive": primitive, "arguments": arguments, "results": results}


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (step("parallel", {"handle": "k"}), "step 4 of the trace: parallel: .* may collide"),
        (step("parallel", {"handle": "x"}), "no earlier step gives 'x'"),
        (step("parallel"), "missing a required argument"),
        (step("parallel", 3), "needs a loop"),
        (step("__init__", "x"), "is not one of get_block"),
        (step("get_loops", {"handle": "b"}, results=["i"]), "gives 3 handles"),
        (step("bind", {"handle": "j"}, []), "axis must be one of"),
        ({"primitive": 1}, "step 4 of the trace needs a 'primitive'"),
    ],
)
def test_a_bad_trace_changes_nothing(last, cause):
    steps = [
        step("get_block", "B", results="b"),
        step("get_loops", {"handle": "b"}, results=["i", "j", "k"]),
        step("parallel", {"handle": "i"}),
        last,
    ]
    sch = matmul.schedule()
    before = str(sch.module)
    with pytest.raises(ScheduleError, match=cause):
        sch.replay(Trace.from_json(json.dumps({"version": 1, "steps": steps})))
    assert str(sch.module) == before and not sch.trace.steps


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2, "steps": []}', "[" * 100000])
def test_what_is_no_trace(text):
    with pytest.raises(ScheduleError, match="trace"):
        Trace.from_json(text)


def test_bad_handles_are_errors():
    sch, other = matmul.schedule(), matmul.schedule()
    block = sch.get_block("B")
    i, j, _ = sch.get_loops(block)
    sch.split(i, [None, 2])
    for call, cause in [
        (lambda: sch.parallel(i), "handle of loop d0 is stale"),
        (lambda: sch.get(i), "stale"),
        (lambda: other.parallel(j), "from another schedule"),
        (lambda: sch.parallel(block), "needs a loop"),
        (lambda: sch.get_loops(j), "needs a block"),
        (lambda: sch.get_block("C"), "no block named 'C'; there are 'B'"),
    ]:
        with pytest.raises(ScheduleError, match=cause):
            call()
    assert sch.get(j).extent == 16


def test_blocks_of_one_name_in_two_functions():
    sch = flowir.Schedule(matmul.source + gather_scatter.source.replace("@main", "@other"))
    with pytest.raises(ScheduleError, match="in 'main', 'other'; name the function"):
        sch.get_block("B")
    assert len(sch.get_loops(sch.get_block("B", "other"))) == 1


def test_modules_going_in_and_out_are_copies():
    source = ir.Module.parse(matmul.source, new_context())
    text = str(source)
    sch = flowir.Schedule(source)
    earlier = sch.module
    printed = str(earlier)
    sch.split(sch.get_loops("B")[0], [None, 2])
    assert (str(source), str(earlier)) == (text, printed) and str(sch.module) != printed
    again = flowir.Schedule(str(sch.module))
    assert len(again.get_loops("B")) == 4
    matmul.check(again)
