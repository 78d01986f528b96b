"""Layers in locations, and where users meet them."""

import numpy as np
import pytest
from mlir import ir

import flowir
from flowir.ir import error_at, new_context
from flowir.ir.layers import describe_layers, layer_location, layer_of


def test_a_location_gives_its_layer_back():
    with new_context():
        location = layer_location("block.3.dense", "linear.py", 7, 2)
        assert layer_of(location) == "block.3.dense"
        assert layer_of(layer_location(None, "linear.py", 7)) is None
        assert str(error_at(location, "no")) == "linear.py:7:2: in block.3.dense: no"
        assert str(error_at(layer_location("head"), "no")) == "in head: no"
        assert layer_of(ir.Location.from_attr(ir.Attribute.parse(r'loc("a\FF")'))) == "a\ufffd"


def test_numbered_layers_are_described_together():
    names = ["h.0.up", "head", "h.2.up", "h.1.up", "h.7.up", "/a/1/b", "x", "y"]
    with new_context():
        location = ir.Location.fused([layer_location(name) for name in names])
        assert describe_layers(location) == "h.{0-2,7}.up, head, /a/1/b and 2 more"


def test_a_shared_kernel_names_all_its_layers():
    gathers = "".join(
        f"""
      %r{n} = linalg.map ins(%i : tensor<4xi64>) outs(%e : tensor<4xf32>) (%k: i64, %o: f32) {{
        %at = arith.index_cast %k : i64 to index
        %v = tensor.extract %t{n}[%at] : tensor<8xf32> loc("block.{n}.table")
        linalg.yield %v : f32
      }} loc("block.{n}.table")"""
        for n in range(2)
    )
    exe = flowir.compile(f"""
    func.func @main(%t0: tensor<8xf32>, %t1: tensor<8xf32>, %i: tensor<4xi64>)
        -> (tensor<4xf32>, tensor<4xf32>) {{
      %e = tensor.empty() : tensor<4xf32>{gathers}
      return %r0, %r1 : tensor<4xf32>, tensor<4xf32>
    }}""")
    table = np.arange(8, dtype=np.float32)
    with pytest.raises(flowir.ExecutionError, match=r"in block\.\{0-1\}\.table: .*range"):
        exe(table, table, np.arange(4) + 8)
