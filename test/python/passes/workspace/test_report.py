"""The report's figures for a program small enough to plan in one's head, and its three forms."""

import json
from html.parser import HTMLParser

import pytest
from mlir import ir

from flowir.ir import new_context, run_pipeline
from flowir.memory.render import as_html, as_json, as_table
from flowir.passes.workspace.allocate import AllocateWorkspace
from flowir.passes.workspace.report import build_report

NAME = "</title></svg><script>alert(1)</script>"
SOURCE = f"""
!m = memref<32xf32>
func.func private @kernel(%in: !m, %out: !m) attributes {{flow.kernel}} {{
  %tile = memref.alloca() : memref<8xf32>
  %scratch = memref.alloc() : memref<16xf32>
  memref.dealloc %scratch : memref<16xf32>
  return
}}
func.func private @library(!m) attributes {{flow.external = "blas"}}
func.func private @fresh() -> !m {{
  %fresh = memref.alloc() : !m
  return %fresh : !m
}}
func.func @main(%x: !m, %count: memref<index>) -> !m {{
  %a = memref.alloc() : !m loc("{NAME}\\1B[2J"("model.py":7:3))
  call @kernel(%x, %a) : (!m, !m) -> ()
  %b = memref.alloc() : !m loc("model.py":8:3)
  call @kernel(%a, %b) : (!m, !m) -> ()
  call @library(%b) : (!m) -> ()
  %n = memref.load %count[] : memref<index>
  %some = memref.alloc(%n) : memref<?xf32> loc("model.py":9:3)
  memref.dealloc %some : memref<?xf32>
  %result = call @fresh() : () -> !m
  return %result : !m
}}
func.func @"{NAME}"(%n: index) {{
  %dynamic = memref.alloc(%n) : memref<?xf32>
  %dropped = call @fresh() : () -> !m
  memref.dealloc %dropped : !m
  return
}}
func.func @nothing() {{
  return
}}
"""


@pytest.fixture(scope="module")
def report():
    module = ir.Module.parse(SOURCE, new_context())
    run_pipeline(module, [AllocateWorkspace()])
    return build_report(module)


def test_figures(report):
    assert report["kernels"] == 1
    keys = (
        "dispatches",
        "offloaded",
        "workspace_bytes",
        "workspace_lower_bound_bytes",
        "stack_bytes",
        "heap_allocations",
    )
    assert {name: [entry[key] for key in keys] for name, entry in report["functions"].items()} == {
        "main": [2, {"blas": 1}, 128 + 128 + 64, 128 + 128 + 64, 32, 1],
        NAME: [0, {}, None, None, 0, 1],
        "nothing": [0, {}, 0, 0, 0, 0],
    }


def test_the_peak_and_the_heap_are_explained(report):
    main = report["functions"]["main"]
    peak = [(b["kind"], b["bytes"], b["start"], b["end"]) for b in main["buffers"] if b["at_peak"]]
    assert peak == [("buffer", 128, 0, 2), ("buffer", 128, 1, 3), ("scratch", 64, 1, 2)]
    [site] = main["heap"]
    assert site["location"] == "model.py:9:3"
    assert "does not follow from the shapes" in site["reason"]


def test_json_round_trips(report):
    assert json.loads(as_json(report)) == report


def test_the_table_holds_no_control_characters(report):
    table = as_table(report)
    assert "model.py:8:3" in table
    assert "\\x1b[2J" in table
    assert "\x1b" not in table


def test_names_stay_text_in_a_page_that_loads_nothing(report):
    tags, attributes, texts = [], set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, pairs):
            tags.append(tag)
            attributes.update(name for name, _ in pairs)

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(as_html(report))
    assert tags.count("rect") == 4
    assert "script" not in tags
    assert not attributes & {"src", "href"}
    assert f"@{NAME}" in texts
    assert f"{NAME}\\x1b[2J (model.py:7:3)" in texts
