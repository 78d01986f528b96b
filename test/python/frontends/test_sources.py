"""Every kind of source is read, and every bad one is a CompileError."""

import codecs
import gc
import io
import sys

import numpy as np
import pytest
from mlir import ir

from flowir.errors import CompileError
from flowir.frontends import load_module
from flowir.frontends.mlir.large_text import parse_large_text
from flowir.frontends.mlir.nesting import MAX_NESTING
from flowir.ir import constant_array, new_context, walk
from flowir.ir.diagnostics import file_position

WEIGHTS = np.arange(600, dtype=np.float32)
PROGRAM = f"""// A comment with "a quote and ((( brackets
func.func @main() -> tensor<600xf32> {{
  %0 = arith.constant dense_resource<"w \\22(("> : tensor<600xf32>
  return %0 : tensor<600xf32>
}}
{{-# dialect_resources: {{builtin: {{"w \\22((": "0x04000000{WEIGHTS.tobytes().hex()}"}}}} #-}}
"""


def load(source):
    return load_module(source, new_context())


def constant_of(module):
    (op,) = walk(module, "arith.constant")
    np.testing.assert_array_equal(constant_array(op.attributes["value"]), WEIGHTS)
    return op


def bytecode():
    file = io.BytesIO()
    load(PROGRAM).operation.write_bytecode(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "contents",
    [
        PROGRAM.encode(),
        PROGRAM.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + PROGRAM.encode(),
        PROGRAM.encode("utf-16"),
    ],
    ids=["plain", "crlf", "bom", "utf-16"],
)
def test_a_file_keeps_its_name_in_locations(tmp_path, contents):
    path = tmp_path / "modèle (1).mlir"
    path.write_bytes(contents)
    for source in (path, str(path)):
        assert file_position(constant_of(load(source)).location) == f"{path}:3:8"


def test_text_and_bytes(tmp_path):
    assert file_position(constant_of(load(PROGRAM)).location) == "<string>:3:8"
    assert file_position(constant_of(load("\ufeff" + PROGRAM)).location) == "<string>:3:8"
    assert file_position(constant_of(load(PROGRAM.encode())).location) == "<bytes>:3:8"
    constant_of(load(bytecode()))
    (tmp_path / "model.mlirbc").write_bytes(bytecode())
    constant_of(load(tmp_path / "model.mlirbc"))


def test_a_module_is_copied_and_may_be_dropped():
    original = ir.Module.parse(PROGRAM, ir.Context())
    before = str(original)
    other, same = load(original), load_module(original, original.context)
    constant_of(same)
    same.body.operations[0].erase()
    assert str(original) == before
    del original, same
    constant_of(other)


def test_a_resource_without_data_gets_none_from_a_copy():
    original = load(PROGRAM.partition("{-#")[0])
    with pytest.raises(CompileError, match="no data"):
        constant_of(load(original))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", ":1:1: the source is empty"),
        (b" \n", ":1:1: the source is empty"),
        (bytes(range(256)), "binary data"),
        (b"// Copied from a terminal:\n  \x1b[1mfunc", ":2:3: .* the byte 0x1b"),
        (b"\x89FLOWIR\n\1\0", "compiled already"),
        (b"func.func @f() {\n  \xff\xfe }", ":2:3: unexpected character"),
        (b'func.func @f() {\n  "\xff\xfe"() : () -> () }', ":2:"),
        (PROGRAM.encode()[:120], r":3:\d+: "),
        (PROGRAM.encode()[:900], r":6:\d+: "),
        (b"func.func @f() {\n  made.up\n}", ":2:3: Dialect `made' not found"),
    ],
)
def test_bad_files(tmp_path, contents, message):
    path = tmp_path / "bad.mlir"
    path.write_bytes(contents)
    for source, name in ((path, str(path)), (contents, "<bytes>")):
        with pytest.raises(CompileError, match=message) as error:
            load(source)
        assert str(error.value).startswith(name)


def test_no_truncation_aborts_the_process():
    # Upstream's parser asserts on some of these, such as a resource without its closing quote.
    text = PROGRAM.strip().encode()
    for length in range(text.index(b"{-#") + 1, len(text), 23):
        with pytest.raises(CompileError):
            load(text[:length])


LARGE = np.random.default_rng(0).standard_normal(10_001).astype(np.float32)


def large_program(digits):
    return f"""func.func @main() -> tensor<{LARGE.size}xf32> {{
  %w = arith.constant dense_resource<w> : tensor<{LARGE.size}xf32>
  return %w : tensor<{LARGE.size}xf32>
}}
{{-#
  dialect_resources: {{
    builtin: {{
      unused: "0x0400000001020304",
      w: "0x04000000{digits}"
    }}
  }}
#-}}"""


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_large_weights_are_read_exactly(case):
    text, context = large_program(case(LARGE.tobytes().hex())), new_context()
    assert parse_large_text(text.encode(), "large", new_context()) is not None
    first = load_module(text, context)
    # The context has the name now, so the second weight gets another.
    second = load_module(large_program((-LARGE).tobytes().hex()), context)
    gc.collect()
    for module, expected in ((first, LARGE), (second, -LARGE)):
        (op,) = walk(module, "arith.constant")
        np.testing.assert_array_equal(constant_array(op.attributes["value"]), expected)


@pytest.mark.parametrize("wrong", ["g0", "/0", ":0", "@0", "`0", "0"])
def test_a_wrong_digit_in_a_large_weight(wrong):
    digits = LARGE.tobytes().hex()
    with pytest.raises(CompileError, match=":9:.*hex string"):
        load(large_program(digits[:5000] + wrong + digits[5002:]))


def test_what_is_no_source(tmp_path):
    with pytest.raises(CompileError, match="is a folder"):
        load(tmp_path)
    with pytest.raises(CompileError, match="missing.mlir: cannot read the file: No such file"):
        load("missing.mlir")
    with pytest.raises(TypeError, match="source must be a path.*not int"):
        load(3)


def test_truncated_bytecode():
    whole = bytecode()
    for length in (4, 60, len(whole) - 1):
        with pytest.raises(CompileError, match="cannot read the bytecode"):
            load(whole[:length])


def test_newer_bytecode_without_torch_mlir(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_mlir", None)
    with pytest.raises(CompileError, match=r"MLIR99.*newer.*as text.*flowir\[torch-mlir\]"):
        load(bytecode().replace(b"MLIR22", b"MLIR99"))


def nested_lists(depth):
    return f"module attributes {{a.b = {'[' * (depth - 1)}{']' * (depth - 1)}}} {{}}"


def test_nesting_up_to_the_limit():
    assert "a.b" in load(nested_lists(MAX_NESTING)).operation.attributes
    with pytest.raises(CompileError, match=f"<string>:1:{MAX_NESTING + 25}: nesting is deeper"):
        load(nested_lists(MAX_NESTING + 1))


@pytest.mark.parametrize(
    "text",
    [
        "module {" * 100_000,
        "!t = " + "tuple<" * 100_000,
        "!t = " + "(() -> " * 100_000,
        "#m = affine_map<(d0) -> (" + "- " * 100_000 + "d0)>",
        "#m = affine_map<(d0) -> (" + "d0 + " * 100_000 + "d0)>",
        "#m = affine_map<(d0) -> (d0" + " floordiv 3" * 100_000 + ")>",
        "#a0 = []\n" + "".join(f"#a{n + 1} = [#a{n}]\n" for n in range(50_000)),
    ],
    ids=["regions", "types", "functions", "signs", "sums", "quotients", "aliases"],
)
def test_what_would_overflow_the_parser_is_refused(text):
    with pytest.raises(CompileError, match="limit of"):
        load(text + "\n")
