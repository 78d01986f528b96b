"""Each .mlir file here is a test, run with the commands of the Python that runs lit."""

import os
import sysconfig
from pathlib import Path

import lit.formats

config = globals()["config"]  # lit provides it.
config.name = "toy"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root = str(Path(__file__).parent)
config.test_exec_root = str(Path(__file__).parents[1] / "build" / "lit")
config.environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
config.substitutions.append((r"\bFileCheck\b", "filecheck"))
