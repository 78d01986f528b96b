"""A few architectures of transformers. `tools/conformance/architectures.py` runs them all."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["mixtral", "regnet"])
def test_it_matches_pytorch(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools" / "conformance")
    from architectures import check

    check(name)
