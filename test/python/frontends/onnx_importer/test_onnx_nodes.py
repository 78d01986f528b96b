"""A seeded sample of ONNX's own node tests. `tools/conformance/onnx_nodes.py` runs them all."""

import random
from pathlib import Path

import pytest


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[4] / "tools" / "conformance")
    import onnx_cases
    import onnx_nodes

    cases = onnx_cases.collect(lambda modules: random.Random(0).sample(sorted(modules), 20))
    names = sorted(name for name, case in cases.items() if case.passes_in_onnxruntime)
    return {name: cases[name] for name in names if "ai_onnx_ml" not in name}, onnx_nodes.check


def test_a_sample(suite):
    cases, check = suite
    assert len(cases) > 50
    for name, case in cases.items():
        print(name)
        check(case, "given", interprets=True)
    for number, name in enumerate(random.Random(0).sample(sorted(cases), 10)):
        print(name)
        check(cases[name], ("given", "constant")[number % 2])
