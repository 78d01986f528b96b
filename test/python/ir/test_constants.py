"""Constants go to NumPy and back bit for bit, and large ones are never copied."""

import gc
import weakref

import numpy as np
import pytest
from mlir import ir

from flowir.errors import CompileError
from flowir.ir import array_attribute, constant_array, has_data, new_context, walk
from flowir.support.dtypes import DTYPES, numpy_dtype, type_name


@pytest.fixture(autouse=True)
def context():
    with new_context(), ir.Location.unknown():
        yield


def tensor_type(shape, element):
    return ir.RankedTensorType.get(shape, ir.Type.parse(element))


@pytest.mark.parametrize("element", DTYPES)
def test_round_trip_through_text(element):
    random = np.random.default_rng(0)
    for shape in [(), (0,), (1,), (2,), (8,), (3, 3), (50, 41)]:
        varied = random.integers(0, 2 if element == "i1" else 100, shape).T.copy().T
        for values in (varied, np.zeros(shape), np.ones(shape), np.broadcast_to(1, shape)):
            expected = np.asarray(values).astype(DTYPES[element])
            module = ir.Module.create()
            attribute = array_attribute(values, tensor_type(shape, element))
            module.operation.attributes["test.value"] = attribute
            parsed = ir.Module.parse(str(module), new_context())
            found = constant_array(parsed.operation.attributes["test.value"])
            np.testing.assert_array_equal(found, expected, strict=True)
            assert not found.flags.writeable


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dense<[true, false, true]> : tensor<3xi1>", np.array([True, False, True])),
        ("dense<true> : tensor<9xi1>", np.ones(9, bool)),
        ("dense<[[1, -2], [3, 4]]> : tensor<2x2xi16>", np.array([[1, -2], [3, 4]], np.int16)),
        ("dense<1.5> : tensor<2xbf16>", np.full(2, 1.5, DTYPES["bf16"])),
    ],
)
def test_parsed_constants(text, expected):
    np.testing.assert_array_equal(constant_array(ir.Attribute.parse(text)), expected, strict=True)


def test_large_array_is_shared():
    weights = np.arange(10_000, dtype=np.float32)
    attribute = array_attribute(weights, tensor_type([100, 100], "f32"))
    assert np.shares_memory(constant_array(attribute), weights)


def test_view_keeps_its_context_alive():
    array = constant_array(ir.Attribute.parse("dense<[1, 2, 3]> : tensor<3xi64>", new_context()))
    gc.collect()
    assert array.tolist() == [1, 2, 3]


def test_resource_without_data():
    module = ir.Module.parse("%0 = arith.constant dense_resource<gone> : tensor<4xf32>")
    attribute = walk(module)[0].attributes["value"]
    assert not has_data(attribute)
    with pytest.raises(CompileError, match="has no data"):
        constant_array(attribute)


def test_resource_of_the_wrong_size():
    module = ir.Module.parse(
        """%0 = arith.constant dense_resource<short> : tensor<4xf32>
        {-# dialect_resources: { builtin: { short: "0x0400000000000000" } } #-}"""
    )
    with pytest.raises(CompileError, match="has 4 bytes of data, but tensor<4xf32> has 16"):
        constant_array(walk(module)[0].attributes["value"])


def test_type_names():
    assert [type_name(dtype) for dtype in (bool, ">f4", np.int64)] == ["i1", "f32", "i64"]
    with pytest.raises(ValueError, match="i3 is not supported"):
        numpy_dtype("i3")


def test_a_constant_that_views_another_lets_the_context_go():
    weights, context = np.arange(4096, dtype=np.float32), new_context()
    is_alive = weakref.ref(weights)
    with context, ir.Location.unknown():
        flat = array_attribute(weights, ir.RankedTensorType.get([4096], ir.F32Type.get()))
        part = constant_array(flat)[2048:].reshape(32, 64)
        square = array_attribute(part, ir.RankedTensorType.get([32, 64], ir.F32Type.get()))
    del weights, flat, part, context
    gc.collect()
    np.testing.assert_array_equal(constant_array(square).ravel(), np.arange(2048, 4096))
    del square
    gc.collect()
    assert is_alive() is None
