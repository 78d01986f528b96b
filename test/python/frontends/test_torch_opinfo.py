"""A seeded sample of PyTorch's OpInfo. `tools/conformance/torch_ops.py` runs all of it."""

import subprocess
import sys
from pathlib import Path

TOOL = Path(__file__).parents[3] / "tools" / "conformance" / "torch_ops.py"


def test_a_sample():
    """In a process of its own, since PyTorch's test package changes global settings."""
    command = [sys.executable, TOOL, "--sample=16", "--each=1", "--seed=0"]
    run = subprocess.run(command, capture_output=True, text=True)
    shares = [line for line in run.stdout.splitlines() if " cases: " in line]
    assert run.returncode == 0 and len(shares) == 6, run.stdout + run.stderr
    assert all("(100.0%), refused 0" in line for line in shares), run.stdout
