"""A seeded sample of PyTorch's OpInfo. `tools/conformance/torch_ops.py` runs all of it."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
TOOL = ROOT / "tools" / "conformance" / "torch_ops.py"


def test_a_sample():
    """In a process of its own, since PyTorch's test package changes global settings."""
    command = [sys.executable, TOOL, "--sample=16", "--each=1", "--seed=0"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300)
    shares = [line for line in run.stdout.splitlines() if " cases: " in line]
    assert run.returncode == 0 and len(shares) == 6, run.stdout + run.stderr
    manual = (ROOT / "docs" / "frontends.md").read_text(encoding="utf-8")
    documented = manual.partition("### What is refused")[2].partition("###")[0]
    refused = re.findall(r"^refused (\S+):\w+:", run.stdout, re.MULTILINE)
    assert [name for name in refused if f"`{name}`" not in documented] == [], run.stdout
