"""The C back end keeps the meaning of each scalar op."""

import numpy as np
import pytest

import flowir
from flowir.runtime import checking
from flowir.support.dtypes import numpy_dtype

FLOATS = [0.0, -0.0, 1.5, -2.5, 100.25, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 5, 127, -128, 2, -77]


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def maximum(a, b):
    return np.where((a == 0) & (b == 0), a + b, np.maximum(a, b))


# The op with its operands, the type of its result, and what it must give.
OPS = {
    "f32": [
        ("arith.divf %a, %b : f32", "f32", np.divide),
        ("arith.remf %a, %b : f32", "f32", np.fmod),
        ("arith.maximumf %a, %b : f32", "f32", maximum),
        ("arith.minimumf %a, %b : f32", "f32", lambda a, b: -maximum(-a, -b)),
        ("math.roundeven %a : f32", "f32", lambda a, _: np.rint(a)),
        ("math.copysign %a, %b : f32", "f32", np.copysign),
        ("arith.extf %a : f32 to f64", "f64", lambda a, _: a.astype(np.float64)),
        ("arith.cmpf ult, %a, %b : f32", "i1", lambda a, b: ~(a >= b)),
        ("arith.cmpf oge, %a, %b : f32", "i1", np.greater_equal),
        ("arith.cmpf one, %a, %b : f32", "i1", lambda a, b: (a < b) | (a > b)),
        ("arith.cmpf ueq, %a, %b : f32", "i1", lambda a, b: ~((a < b) | (a > b))),
        ("arith.cmpf uno, %a, %b : f32", "i1", lambda a, b: np.isnan(a) | np.isnan(b)),
    ],
    "i8": [
        ("arith.muli %a, %b : i8", "i8", np.multiply),
        ("math.absi %a : i8", "i8", lambda a, _: np.abs(a)),
        ("arith.maxui %a, %b : i8", "i8", lambda a, b: np.where(unsigned(a) > unsigned(b), a, b)),
        ("arith.cmpi ule, %a, %b : i8", "i1", lambda a, b: unsigned(a) <= unsigned(b)),
        ("arith.cmpi sgt, %a, %b : i8", "i1", np.greater),
        ("arith.extui %a : i8 to i32", "i32", lambda a, _: unsigned(a).astype(np.int32)),
        ("arith.uitofp %a : i8 to f32", "f32", lambda a, _: unsigned(a).astype(np.float32)),
        ("arith.trunci %a : i8 to i1", "i1", lambda a, _: a % 2 == 1),
    ],
    "i1": [
        ("arith.addi %a, %b : i1", "i1", np.logical_xor),
        ("arith.extsi %a : i1 to i32", "i32", lambda a, _: -a.astype(np.int32)),
        ("arith.cmpi slt, %a, %b : i1", "i1", lambda a, b: a & ~b),
    ],
}


def offloaded(executable):
    return executable.report()["functions"]["main"]["offloaded"]


@pytest.mark.parametrize("element", OPS)
def test_scalar_ops(element):
    ops, vector = OPS[element], f"tensor<64x{element}>"
    types = ", ".join(f"tensor<64x{type}>" for _, type, _ in ops)
    nests = "".join(
        f"""%e{n} = tensor.empty() : tensor<64x{type}>
        %r{n} = linalg.map ins(%x, %y : {vector}, {vector}) outs(%e{n} : tensor<64x{type}>)
          (%a: {element}, %b: {element}, %out: {type}) {{
            %0 = {text}
            linalg.yield %0 : {type}
          }}
        """
        for n, (text, type, _) in enumerate(ops)
    )
    executable = flowir.compile(
        f"""func.func @main(%x: {vector}, %y: {vector}) -> ({types}) {{
          {nests}
          return {", ".join(f"%r{n}" for n in range(len(ops)))} : {types}
        }}""",
        offload=["c"],
    )
    assert offloaded(executable) == {"c": len(ops)}
    values = np.array(FLOATS if element == "f32" else INTEGERS).astype(numpy_dtype(element))
    x, y = np.repeat(values, 8), np.tile(values, 8)
    for (text, _, reference), actual in zip(ops, executable(x, y), strict=True):
        with np.errstate(all="ignore"):
            expected = reference(x, y)
        np.testing.assert_array_equal(actual, expected, text, strict=True)
        zeros = expected == 0
        assert (np.signbit(actual[zeros]) == np.signbit(expected[zeros])).all(), text


SOFTMAX = """
func.func @main(%x: tensor<?x?xf32>, %factor: f32) -> tensor<?x?xf32> {
  %scaled = linalg.map ins(%x : tensor<?x?xf32>) outs(%x : tensor<?x?xf32>) (%a: f32, %out: f32) {
    %0 = arith.mulf %a, %factor : f32
    linalg.yield %0 : f32
  }
  %0 = linalg.softmax dimension(1) ins(%scaled : tensor<?x?xf32>) outs(%x : tensor<?x?xf32>)
      -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}"""


def test_temporaries_of_dynamic_size_come_from_the_workspace(tmp_path):
    path = tmp_path / "softmax.c"
    executable = flowir.compile(SOFTMAX, offload={"c": {"source_path": str(path)}})
    report = executable.report()["functions"]["main"]
    assert (report["offloaded"], report["heap_allocations"]) == ({"c": 1}, 0)
    assert "expf(" in path.read_text()
    for shape in ((3, 7), (0, 4), (40, 1)):
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        assert executable["main"].workspace_size(x, 0.5) >= x.nbytes
        with checking():
            actual = executable(x, 0.5)
        expected = np.exp(x / 2) / np.exp(x / 2).sum(1, keepdims=True)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def marked(symbol, body="%0 = arith.subf %a, %b : tensor<?xf32>"):
    return f"""
    func.func private @f(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
        attributes {{flow.codegen = "c", flow.symbol = "{symbol}"}} {{
      {body}
      return %0, %b : tensor<?xf32>, tensor<?xf32>
    }}
    func.func @main(%a: tensor<?xf32>, %b: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>) {{
      %0:2 = call @f(%a, %b) : (tensor<?xf32>, tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>)
      return %0#0, %0#1 : tensor<?xf32>, tensor<?xf32>
    }}"""


@pytest.mark.parametrize("symbol", ["memcpy", "*/ #error é\\0A(){};\\22", "9 lives"])
def test_a_function_marked_by_hand_with_any_symbol(symbol):
    executable, x = flowir.compile(marked(symbol)), np.arange(5, dtype=np.float32)
    assert offloaded(executable) == {"c": 1}
    np.testing.assert_array_equal(executable(x * 3, x), (x * 2, x))
    with pytest.raises((flowir.ExecutionError, ValueError)):
        executable(x, x[:3])


def test_a_declined_function_is_compiled_by_flowir():
    body = "%0 = tensor.concat dim(0) %a, %b : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>"
    executable, x = flowir.compile(marked("joined", body)), np.arange(3, dtype=np.float32)
    assert offloaded(executable) == {}
    np.testing.assert_array_equal(executable(x, -x)[0], [*x, *-x])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compiler": "no-such-compiler"}, "cannot run the C compiler 'no-such-compiler'"),
        ({"flags": ["--no-such-flag"]}, "the C compiler failed"),
    ],
)
def test_a_failing_compiler(options, cause):
    with pytest.raises(flowir.CompileError, match=f"the back end 'c' failed on 'sub': {cause}"):
        flowir.compile(marked("sub"), offload={"c": options})
