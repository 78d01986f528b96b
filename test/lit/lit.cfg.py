"""Configuration for lit: each .mlir file here is a test, run with the tools of this Python."""

import os
import sys
import sysconfig
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit provides it.
root = Path(__file__).resolve().parents[2]

config.name = "FlowIR"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(root / "test" / "lit")
config.test_exec_root = str(root / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.substitutions += [
    (r"\bFileCheck\b", "filecheck"),
    ("%python", sys.executable),
    ("%examples", str(root / "examples")),
    ("%cases", str(root / "test" / "cases")),
]
