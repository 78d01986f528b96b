"""What the op computes: compiled, and in the interpreter."""

import numpy as np
import pytest
from flowir_toy import Lower

import flowir

OWN_OP = """
!t = tensor<?xf32>
func.func @main(%x: !t) -> !t {
  %y = "toy.leaky_relu"(%x) {slope = 0.25} : (!t) -> !t
  return %y : !t
}"""
# As the importers of PyTorch and ONNX leave an op that they do not know.
CUSTOM_OP = """
!t = tensor<?xf32>
func.func private @op(!t) -> !t
    attributes {flowir.custom_op = "toy::leaky_relu", flowir.attributes = {slope = 0.25}}
func.func @main(%x: !t) -> !t {
  %y = call @op(%x) : (!t) -> !t
  return %y : !t
}"""
X, Y = np.float32([-4, 0, 3]), [-1, 0, 3]


@pytest.mark.parametrize("source", [OWN_OP, CUSTOM_OP], ids=["own", "custom"])
def test_compiled(source):
    assert flowir.compile(source, passes={"source": [Lower()]})(X).tolist() == Y


def test_interpreted():
    assert flowir.interpret(OWN_OP, X).tolist() == Y
