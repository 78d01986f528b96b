"""The example plugin, installed and used outside the checkout by the manual's own commands."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def test_the_manuals_commands(tmp_path):
    page = (ROOT / "docs" / "plugins.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    # The reducer starts dozens of processes, and has tests of its own.
    script = "".join(block for block in blocks if not block.startswith("flowir-reduce"))
    site = str(tmp_path / "site")
    environment = os.environ | {
        "FLOWIR": str(ROOT),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")])),
        **{"PIP_TARGET": site, "PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1"},
        "PIP_NO_BUILD_ISOLATION": "0",  # To pip, this means no isolation.
    }
    finished = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "Passed: 1" in finished.stdout and "3 passed" in finished.stdout
    for printed in re.findall(r"^```text\n(.*?)(?: \.\.\.)?\n```$", page, re.MULTILINE):
        assert finished.stderr.count(printed) == 1, finished.stderr
    assert (tmp_path / "my-plugin" / "model.dot").read_text().startswith("digraph")
