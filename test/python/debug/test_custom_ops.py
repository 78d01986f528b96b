"""Declared ops and the custom ops of PyTorch and ONNX, and what takes them."""

from dataclasses import dataclass

import numpy as np
import pytest
from mlir import ir
from mlir.dialects import arith

import flowir
from flowir import backends
from flowir.ir import (
    Attribute,
    Op,
    Operand,
    PatternPass,
    Result,
    build,
    custom_op,
    elementwise,
    new_context,
    pattern,
)


class Scale(Op, name="mine.scale"):
    x = Operand()
    factor = Attribute(ir.FloatAttr)
    y = Result(like=x)

    def evaluate(self, x):
        return x * self.factor.value


class Total(Op, name="mine.total"):
    terms = Operand("i32", "i64", variadic=True)
    total = Result("i64")


def scaled(x, factor):
    return elementwise(lambda a: arith.mulf(a, build.constant(factor, a.type)), x)


class Lower(PatternPass):
    patterns = (
        pattern(Scale)(lambda op: scaled(op.x, op.factor.value)),
        pattern("mine::scale")(lambda op: scaled(op.operands[0], **custom_op(op).attributes)),
    )


SCALES = """!t = tensor<?xf32>
func.func @main(%x: !t) -> !t {
  %y = "mine.scale"(%x) {factor = 3.0} : (!t) -> !t
  %z = arith.addf %y, %x : !t
  return %z : !t
}"""
X = np.float32([1, -2, 5])


def python(**kernels):
    return {"python": {"kernels": kernels}}


def torch_source():
    torch = pytest.importorskip("torch")
    if not hasattr(torch.ops.mine, "scale"):

        @torch.library.custom_op("mine::scale", mutates_args=())
        def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
            return x * factor

        scale.register_fake(lambda x, factor: torch.empty_like(x))

    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.ops.mine.scale(x, 3.0) + x

    return flowir.from_torch(Model(), (torch.ones(4),), ({0: torch.export.Dim("n")},))


def onnx_source():
    parser = pytest.importorskip("onnx.parser")
    return parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18, "mine": 1]>
        graph (float[n] x) => (float[n] z) <float[n] y> {
          y = mine.scale<factor = 3.0>(x)
          z = Add(y, x)
        }""").SerializeToString()


@pytest.mark.parametrize("make", [lambda: SCALES, torch_source, onnx_source])
def test_an_op_is_taken_by_a_pass_or_a_back_end_or_refused(make):
    source = make()
    name = "mine.scale" if source is SCALES else "mine::scale"
    offload = python(**{name: lambda x, factor: x * factor})
    for options in [{"passes": {"source": [Lower()]}}, {"passes": {"input": [Lower()]}}]:
        assert flowir.compile(source, **options)(X).tolist() == [4, -8, 20]
    assert flowir.compile(source, offload=offload)(X).tolist() == [4, -8, 20]
    with pytest.raises(
        flowir.CompileError, match=f"{name}.*: FlowIR has no rule .* no pass or back"
    ):
        flowir.compile(source)


def test_a_custom_op_of_torch_is_decomposed_or_called_with_its_own_types():
    torch = pytest.importorskip("torch")

    @torch.library.custom_op("mine::halves", mutates_args=())
    def halves(x: torch.Tensor, by: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x % by, x // by

    halves.register_fake(lambda x, by: (torch.empty_like(x), torch.empty_like(x)))

    class Model(torch.nn.Module):
        def forward(self, x):
            return halves(x, torch.full_like(x, 2))[1]

    x = torch.tensor([200, 7], dtype=torch.uint8)
    source = flowir.from_torch(Model(), (x,), ({0: torch.export.Dim("n")},))
    offload = python(**{"mine::halves": lambda x, by: (x % by, x // by)})
    assert flowir.compile(source, offload=offload)(x.numpy()).tolist() == [100, 3]
    torch._decomp.register_decomposition(torch.ops.mine.halves)(lambda x, by: (x % by, x // by))
    assert flowir.compile(flowir.from_torch(Model(), (x,)))(x.numpy()).tolist() == [100, 3]


def test_the_interpreter_uses_evaluate():
    assert flowir.interpret(SCALES, X).tolist() == [4, -8, 20]
    with pytest.raises(flowir.CompileError, match="does not know what 'mine::scale' computes"):
        flowir.interpret(onnx_source(), X)


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ('"mine.scale"(%x) : (f32) -> f32', 'attribute "factor" is expected'),
        ('"mine.scale"(%x) {factor = 1} : (f32) -> f32', "builtin.float"),
        ('"mine.scale"(%x) {factor = 1.0} : (f32) -> f64', "expected 'f32' but got 'f64'"),
        ('"mine.total"(%x, %x) : (f32, f32) -> i64', "does not satisfy"),
        ('"mine.other"(%x) : (f32) -> f32', "mine.other"),
    ],
)
def test_declared_ops_are_verified(op, words):
    with pytest.raises(flowir.CompileError, match=words):
        flowir.compile(f"func.func @main(%x: f32) {{ %y = {op}\n return }}")


def test_declared_ops_are_built_and_read():
    with new_context(), ir.Location.unknown(), ir.InsertionPoint((_ := ir.Module.create()).body):
        i64 = ir.IntegerType.get_signless(64)
        terms = [build.constant(n, i64) for n in range(3)]
        op = Total(*terms, results=[i64]).operation.opview
        assert op.verify() and isinstance(op, Total)
        assert (op.terms, op.total.type) == (terms, i64)
        with pytest.raises(TypeError, match="needs the types of its results"):
            Total(*terms)


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("plain", {}, "reads 'dialect.op'"),
        ("arith.more", {}, "is built in"),
        ("mine.scale", {}, "belongs to"),
        ("mine.bad", {"x": Operand("f33")}, "'x' cannot be 'f33'"),
        ("mine.bad", {"x": Operand(ir.ShapedType)}, "'x' cannot be"),
        ("mine.bad", {"x": Operand(ir.IntegerType, "f32")}, "one class, or any number of texts"),
        ("mine.bad", {"name": Attribute()}, "cannot be called 'name'"),
        ("mine.bad", {"xs": Operand(variadic=True), "y": Operand()}, "only the last operand"),
        ("mine.bad", {"y": Result(like=Operand())}, "cannot be like that operand"),
    ],
)
def test_wrong_declarations_are_refused(name, fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        type("Bad", (Op,), fields, name=name)


TANH = "!t = tensor<3xf32> func.func @main(%x: !t) -> !t { %y = math.tanh %x : !t return %y : !t }"


def test_a_key_that_matches_nothing_is_reported():
    with pytest.warns(UserWarning) as caught:
        flowir.compile(TANH, offload=python(**{"math.tanh": np.sign, "math.tahn": np.sign}))
    assert [str(warning.message) for warning in caught] == [
        "the back end 'python': the key 'math.tahn' of the option 'kernels' matches nothing"
    ]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"patterns": backends.Pattern("one", len)}, "must be a list"),
        ({"patterns": lambda self: []}, "must be a list"),
        ({"patterns": Lower.patterns}, "list of flowir.backends.Pattern"),
        ({"patterns": [backends.Pattern(len, "one")]}, "takes a name, and then a function"),
        ({"patterns": [backends.Pattern("one", len, lambda: True)]}, "check is a function"),
        ({"compile": lambda self: None}, r"compile\(self, functions\)"),
        ({"compile": backends.Backend.compile}, r"compile\(self, functions\)"),
    ],
)
def test_a_back_end_of_the_wrong_shape_is_reported(members, words, monkeypatch):
    monkeypatch.setattr(backends.registry, "_registered", {})
    members = {"name": "odd", "compile": lambda self, functions: None} | members
    backends.register(dataclass(frozen=True)(type("Odd", (backends.Backend,), members)))
    with pytest.raises(TypeError, match=f"the back end 'odd' .* is ill-formed: .*{words}"):
        flowir.compile(TANH, offload=["odd"])
