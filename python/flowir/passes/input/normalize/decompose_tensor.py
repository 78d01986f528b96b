"""Patterns that rewrite `tensor`, `bufferization` and unstructured `linalg` ops as simpler ones.

They run before shapes are guarded, so each result keeps every requirement of the op it replaces.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from mlir import ir
from mlir.dialects import arith, linalg, tensor

from flowir.dialects import linalg_ext
from flowir.ir import NoMatch, Rewrite, build, defining_op, pattern, terminator
from flowir.ir.editing import inline_results
from flowir.ir.slices import extract_corner, insert_slice, padding_of, tensor_type
from flowir.ir.tensor_ops import cast, empty, generic, index_cast, pointwise, transposed, whole
from flowir.ir.values import DYNAMIC, is_tensor, with_values
from flowir.passes.input.normalize.decompose_ext import softmax


def elementwise(op: ir.Operation) -> list[ir.Value]:
    """An `arith` or `math` op on tensors, or a `tensor.bitcast`, as a generic."""
    name = "arith.bitcast" if op.name == "tensor.bitcast" else op.name
    tensors = list(dict.fromkeys(filter(is_tensor, op.operands)))
    sizes = build.dims(tensors[0])
    types = [result.type.element_type for result in op.results]

    def body(*elements: ir.Value) -> list[ir.Value]:
        scalars = dict(zip(tensors, elements, strict=False))
        operands = [scalars.get(operand, operand) for operand in op.operands]
        attributes = dict(op.attributes.items())
        return list(ir.Operation.create(name, types, operands, attributes).results)

    values = generic(list(map(whole, tensors)), [whole(empty(sizes, t)) for t in types], body)
    return [cast(value, result.type) for value, result in zip(values, op.results, strict=True)]


def _copy_into(value: ir.Value, destination: ir.Value) -> ir.Value:
    """Folds away, but not before the two shapes are guarded."""
    return pointwise([whole(value)], destination, lambda element: element)


def _reshape(value: ir.Value, sizes: Sequence[build.Size]) -> ir.Value:
    type = tensor_type([len(sizes)], ir.IndexType.get())
    shape = tensor.from_elements(type, [build.index(size) for size in sizes])
    return tensor.reshape(tensor_type(sizes, value.type.element_type), value, shape)


def _times(a: build.Size, b: build.Size) -> build.Size:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return arith.muli(build.index(a), build.index(b))


def _at_each_index(output: ir.Value, element: Callable[[list[ir.Value]], ir.Value]) -> ir.Value:
    rank = output.type.rank
    return pointwise(
        [], output, lambda: element([linalg.IndexOp(loop).result for loop in range(rank)])
    )


def _from_region(region: ir.Region, output: ir.Value) -> ir.Value:
    return _at_each_index(output, lambda position: inline_results(region.blocks[0], position)[0])


def _empty_result(op: ir.OpView, dynamic: Sequence[ir.Value]) -> ir.Value:
    return empty(with_values(op.result.type.shape, dynamic), op.result.type.element_type)


@pattern("tensor.generate")
def decompose_generate(op: ir.OpView) -> Rewrite:
    return _from_region(op.body, _empty_result(op, op.dynamicExtents))


@pattern("tensor.splat")
def decompose_splat(op: ir.OpView) -> Rewrite:
    return pointwise([], _empty_result(op, op.dynamicSizes), lambda: op.input)


@pattern("tensor.rank")
def fold_rank(op: ir.OpView) -> Rewrite:
    return build.index(op.operands[0].type.rank)


@pattern("tensor.pad")
def decompose_pad(op: ir.OpView) -> Rewrite:
    """A pad that computes its value is a generated tensor with the source inserted."""
    block = op.region.blocks[0]
    yielded = terminator(block).operands[0]
    source = defining_op(yielded)
    if len(block.operations) == 1 and yielded not in list(block.arguments):
        return NoMatch("the padding value comes from outside")
    if source is not None and source.name == "arith.constant" and source.block == block:
        source.move_before(op)
        return op
    sizes, (low, high) = build.dims(op.source), padding_of(op.operation)
    padded = [
        reduce(arith.addi, map(build.index, parts)) for parts in zip(sizes, low, high, strict=True)
    ]
    background = _from_region(op.region, empty(padded, op.source.type.element_type))
    return cast(insert_slice(op.source, background, low, sizes, [1] * len(sizes)), op.result.type)


@pattern("tensor.gather")
def decompose_gather(op: ir.OpView) -> Rewrite:
    gathered, rank = list(op.gather_dims), op.source.type.rank
    batch = build.dims(op.indices)[:-1]
    keeps_rank = op.result.type.rank == len(batch) + rank
    kept = [axis for axis in range(rank) if keeps_rank or axis not in gathered]
    sizes = [1 if axis in gathered else build.dim(op.source, axis) for axis in kept]

    def element(position: list[ir.Value]) -> ir.Value:
        coordinates = dict(zip(kept, position[len(batch) :], strict=True))
        for column, axis in enumerate(gathered):
            index = tensor.extract(op.indices, [*position[: len(batch)], build.index(column)])
            coordinates[axis] = index_cast(index, ir.IndexType.get())
        return tensor.extract(op.source, [coordinates[axis] for axis in range(rank)])

    output = empty([*batch, *sizes], op.source.type.element_type)
    return cast(_at_each_index(output, element), op.result.type)


@pattern("tensor.scatter")
def decompose_scatter(op: ir.OpView) -> Rewrite:
    scattered = list(op.scatter_dims)
    count = reduce(_times, build.dims(op.indices)[:-1], 1)
    sizes = [1 if axis in scattered else size for axis, size in enumerate(build.dims(op.dest))]
    updates = _reshape(op.source, [count, *sizes])
    indices = _reshape(op.indices, [count, len(scattered)])
    return linalg_ext.scatter(updates, indices, op.dest, scattered, lambda update, _: update)


@pattern("bufferization.alloc_tensor")
def decompose_alloc_tensor(op: ir.OpView) -> Rewrite:
    return _empty_result(op, op.dynamic_sizes) if op.copy is None else op.copy


@pattern("bufferization.materialize_in_destination")
def decompose_materialize(op: ir.OpView) -> Rewrite:
    if is_tensor(op.dest):
        return _copy_into(op.source, op.dest)
    type = ir.MemRefType.get(op.source.type.shape, op.source.type.element_type)
    read_only = {"read_only": ir.UnitAttr.get()}
    buffer = ir.Operation.create("bufferization.to_buffer", [type], [op.source], read_only).result
    generic([whole(buffer)], [whole(op.dest)], lambda element, _: element)
    return []


@pattern("linalg.softmax")
def decompose_softmax(op: ir.OpView) -> Rewrite:
    if not is_tensor(op.input) or not is_tensor(op.output):
        return NoMatch("it is on buffers")
    return _copy_into(softmax(op.input, op.dimension.value), op.output)


def _tiling(op: ir.OpView, packed: ir.Value) -> list[list[int]]:
    """For each plain dimension, the dimensions of `packed` that it is made of: outer, then tile."""
    tiled = list(op.inner_dims_pos)
    rank = packed.type.rank - len(tiled)
    outer = list(op.outer_dims_perm or ()) or list(range(rank))
    return [
        [outer.index(axis), *([rank + tiled.index(axis)] if axis in tiled else [])]
        for axis in range(rank)
    ]


@pattern("linalg.pack")
def decompose_pack(op: ir.OpView) -> Rewrite:
    """Pad to whole tiles, split each tiled dimension, and transpose."""
    if not is_tensor(op.source):
        return NoMatch("it is on buffers")
    tiling, sizes, source = _tiling(op, op.dest), build.dims(op.dest), op.source
    padded = [reduce(_times, (sizes[axis] for axis in axes)) for axes in tiling]
    if op.padding_value is not None:
        pairs = zip(padded, build.dims(source), strict=True)
        high = [arith.subi(build.index(total), build.index(size)) for total, size in pairs]
        type = tensor_type(padded, source.type.element_type)
        pad = tensor.PadOp(type, source, [], high, [0] * len(high), [DYNAMIC] * len(high))
        with ir.InsertionPoint(pad.region.blocks.append(*[ir.IndexType.get()] * len(high))):
            tensor.YieldOp(op.padding_value)
        source = pad.result
    else:
        source = _copy_into(source, empty(padded, source.type.element_type))
    order = tuple(axis for axes in tiling for axis in axes)
    split = _reshape(source, [sizes[axis] for axis in order])
    return pointwise([(split, order)], op.dest, lambda element: element)


@pattern("linalg.unpack")
def decompose_unpack(op: ir.OpView) -> Rewrite:
    """Transpose, merge each tile into its dimension, and cut off the padding."""
    if not is_tensor(op.source):
        return NoMatch("it is on buffers")
    tiling, sizes = _tiling(op, op.source), build.dims(op.source)
    split = transposed(op.source, [axis for axes in tiling for axis in axes])
    merged = _reshape(split, [reduce(_times, (sizes[axis] for axis in axes)) for axes in tiling])
    return extract_corner(merged, build.dims(op.dest))


PATTERNS = (
    *(decompose_generate, decompose_splat, fold_rank, decompose_pad, decompose_gather),
    *(decompose_scatter, decompose_alloc_tensor, decompose_materialize, decompose_softmax),
    *(decompose_pack, decompose_unpack),
)
