"""A cached compilation is reused exactly when nothing that it depends on has changed."""

import importlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from mlir import ir

import flowir
from flowir.cache import folder as cache_folder
from flowir.cache import keys
from flowir.ir import array_attribute, new_context, walk

X = np.arange(512, dtype=np.float32)
PASS = """
from dataclasses import dataclass
from flowir.ir import Pass, build, replace, walk
from mlir import ir
from factor_home import factor

@dataclass(frozen=True)
class SetFactor(Pass):
    extra: int = 0

    def run(self, op):
        for old in walk(op, "arith.constant"):
            with ir.InsertionPoint(old):
                replace(old, [build.constant(factor() + self.extra, old.result.type)])
"""


def scaling(factor):
    return f"""
    func.func @main(%x: tensor<512xf32>) -> tensor<512xf32> {{
      %factor = arith.constant dense<{factor}.0> : tensor<512xf32>
      %y = arith.mulf %x, %factor : tensor<512xf32>
      return %y : tensor<512xf32>
    }}"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def entries(cache):
    """A compilation writes a new file, so an entry that keeps its inode was reused."""
    return {(path.name, path.stat().st_ino) for path in cache.glob("*.flowir")}


def compiles(cache, source, factor, **options):
    """Whether the program had to be compiled. Either way it must multiply by `factor`."""
    before = entries(cache)
    np.testing.assert_array_equal(flowir.compile(source, cache=cache, **options)(X), X * factor)
    return entries(cache) != before


def test_text_and_options_are_in_the_key(cache):
    assert compiles(cache, scaling(2), 2) and not compiles(cache, scaling(2), 2)
    assert compiles(cache, scaling(3), 3)
    assert compiles(cache, scaling(2), 2, results="escape")
    assert not compiles(cache, scaling(2), 2)


def test_a_file_is_known_by_its_contents_and_not_by_its_time(cache, tmp_path):
    path = tmp_path / "model.mlir"
    for factor, is_new in ((2, True), (3, True), (2, False)):
        path.write_text(scaling(factor))
        os.utime(path, (0, 0))
        assert compiles(cache, path, factor) == is_new


def test_the_weights_of_a_module_are_in_the_key(cache):
    def module(weights):
        parsed = ir.Module.parse(scaling(1), new_context())
        (constant,) = walk(parsed, "arith.constant")
        constant.attributes["value"] = array_attribute(weights, constant.result.type)
        return parsed

    changed = X.copy()
    changed[-1] = 0
    assert compiles(cache, module(X), X) and not compiles(cache, module(X), X)
    assert compiles(cache, module(changed), changed)


def test_the_cpu_and_the_build_are_in_the_key(cache, monkeypatch):
    assert compiles(cache, scaling(2), 2)
    monkeypatch.setattr(keys, "host_features", lambda: ("sse2",))
    assert compiles(cache, scaling(2), 2)
    monkeypatch.setattr(keys, "_build", lambda: "another")
    assert compiles(cache, scaling(2), 2)


def test_a_pass_is_known_by_its_options_and_by_the_code_that_it_uses(cache, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "set_factor.py").write_text(PASS)

    def passes(factor, extra=0):
        (tmp_path / "factor_home.py").write_text(f"def factor(): return {factor}")
        for name in ("set_factor", "factor_home"):
            sys.modules.pop(name, None)
        return {"source": [importlib.import_module("set_factor").SetFactor(extra)]}

    assert compiles(cache, scaling(1), 5, passes=passes(5))
    assert not compiles(cache, scaling(1), 5, passes=passes(5))
    assert compiles(cache, scaling(1), 6, passes=passes(6))
    assert compiles(cache, scaling(1), 7, passes=passes(6, extra=1))


def test_a_pass_that_holds_objects_always_runs(cache):
    runs = []

    class Count(flowir.ir.Pass):
        def run(self, op):
            runs.append(op.name)

    for _ in range(2):
        flowir.compile(scaling(2), cache=cache, passes={"source": [Count()]})
    assert len(runs) == 2


@pytest.mark.parametrize("suffix", ["flowir", "json"])
@pytest.mark.parametrize("damage", [b"", b"[1]", b"\xff" * 999])
def test_a_damaged_entry_is_compiled_again(cache, suffix, damage):
    compiles(cache, scaling(2), 2)
    (path,) = cache.glob(f"*.{suffix}")
    path.rename(cache / "kept")  # So that the next file cannot get the same inode.
    path.write_bytes(damage)
    assert compiles(cache, scaling(2), 2) and not compiles(cache, scaling(2), 2)


def test_the_entry_that_was_used_longest_ago_goes_first(cache, monkeypatch):
    compiles(cache, scaling(2), 2)
    (cache / "notes.txt").write_text("mine")
    (entry,) = cache.glob("*.flowir")
    monkeypatch.setattr(cache_folder, "MOST_BYTES", entry.stat().st_size * 5 // 2)
    assert compiles(cache, scaling(3), 3) and not compiles(cache, scaling(2), 2)
    assert compiles(cache, scaling(5), 5) and len(entries(cache)) == 2
    assert not compiles(cache, scaling(2), 2) and compiles(cache, scaling(3), 3)
    assert (cache / "notes.txt").read_text() == "mine"


def test_a_folder_that_cannot_be_written_is_a_warning(tmp_path):
    (tmp_path / "file").write_text("")
    with pytest.warns(UserWarning, match="not cached"):
        exe = flowir.compile(scaling(2), cache=tmp_path / "file" / "cache")
    np.testing.assert_array_equal(exe(X), X * 2)


def test_commands_share_the_default_folder(tmp_path):
    (tmp_path / "model.mlir").write_text(scaling(2))
    command = [Path(sysconfig.get_path("scripts"), "flowir-compile"), "--cache", "model.mlir", "-o"]
    settings = {"cwd": tmp_path, "env": {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}}
    racing = [subprocess.Popen([*command, name], **settings) for name in "ab"]
    assert [process.wait() for process in racing] == [0, 0]
    before = entries(tmp_path / "flowir")
    settings["env"]["PYTHONPROFILEIMPORTTIME"] = "1"
    hit = subprocess.run([*command, "c"], check=True, capture_output=True, text=True, **settings)
    assert " numpy\n" in hit.stderr and " mlir\n" not in hit.stderr
    assert len(before) == 1 and entries(tmp_path / "flowir") == before
    np.testing.assert_array_equal(flowir.load(tmp_path / "c")(X), X * 2)
