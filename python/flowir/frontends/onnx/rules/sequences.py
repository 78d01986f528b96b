"""Sequences and optionals. They exist only while importing, so their lengths are static."""

import numpy as np
import onnx

from flowir.frontends import ops
from flowir.frontends.onnx.registry import Subgraph, rule
from flowir.frontends.onnx.rules.reshapes import concat, squeeze, unsqueeze
from flowir.frontends.onnx.rules.slices import pieces
from flowir.frontends.onnx.values import (
    Absent,
    Array,
    Items,
    Known,
    Value,
    as_array,
    as_size,
    as_sizes,
    as_tensor,
)
from flowir.frontends.ops import Size, Unsupported

_LONGEST = 4096


def _place(position: Size, sequence: Items, past_end: int = 0) -> int:
    length = len(sequence.items)
    if not isinstance(position, int):
        raise Unsupported("a position in a sequence must be static")
    if not -length <= position < length + past_end:
        raise Unsupported(f"a sequence of {length} has no position {position}")
    return position + length if position < 0 else position


@rule("SequenceEmpty")
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> Items:
    """The tensors that are inserted bring their type with them."""
    return Items(())


@rule("SequenceConstruct")
def sequence_construct(*items: Array) -> Items:
    return Items(items)


@rule("SequenceLength")
def sequence_length(sequence: Items) -> Known:
    return Known.of(len(sequence.items), np.int64)


@rule("SequenceAt")
def sequence_at(sequence: Items, position: Size) -> Array:
    if isinstance(position, int) or len({x.shape for x in sequence.items}) != 1:
        return sequence.items[_place(position, sequence)]
    return ops.select(ops.stack(list(map(as_tensor, sequence.items)), 0), 0, position)


@rule("SequenceInsert")
def sequence_insert(sequence: Items, x: Array, position: Size | None = None) -> Items:
    place = len(sequence.items) if position is None else _place(position, sequence, past_end=1)
    return Items((*sequence.items[:place], x, *sequence.items[place:]))


@rule("SequenceErase")
def sequence_erase(sequence: Items, position: Size = -1) -> Items:
    place = _place(position, sequence)
    return Items(sequence.items[:place] + sequence.items[place + 1 :])


@rule("SplitToSequence")
def split_to_sequence(
    x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1
) -> Items:
    if split is not None and split.rank:
        return Items(tuple(pieces(x, axis, as_sizes(split))))
    size = ops.simplified(x.shape[ops.axis_of(axis, x.rank)])
    each = 1 if split is None else as_size(split)
    if not isinstance(size, int) or not isinstance(each, int) or not 0 <= size < each * _LONGEST:
        raise Unsupported(f"the length of a sequence must be static, and below {_LONGEST}")
    parts = pieces(x, axis, [min(each, size - start) for start in range(0, size, each)])
    if split is None and not keepdims:
        parts = [squeeze(part, [axis]) for part in parts]
    return Items(tuple(parts))


@rule("ConcatFromSequence")
def concat_from_sequence(sequence: Items, *, axis: int, new_axis: int = 0) -> Array:
    if not sequence.items:
        raise Unsupported("the sequence is empty")
    return concat(*(unsqueeze(x, [axis]) if new_axis else x for x in sequence.items), axis=axis)


@rule("SequenceMap")
def sequence_map(sequence: Items, *others: Value, body: Subgraph) -> list[Items]:
    length = len(sequence.items)
    columns = [x.items if isinstance(x, Items) else [x] * length for x in (sequence, *others)]
    if any(len(column) != length for column in columns):
        raise Unsupported("the sequences differ in length")
    rows = [body(*arguments) for arguments in zip(*columns)]
    return [Items(tuple(as_array(row[n]) for row in rows)) for n in range(len(body.proto.output))]


@rule("Optional")
def optional(x: Value | None = None, *, type: onnx.TypeProto | None = None) -> Value:
    """Nothing can read the type of an optional that is empty."""
    return Absent() if x is None else x


@rule("OptionalHasElement")
def optional_has_element(x: Value | None = None) -> Known:
    return Known.of(x is not None and not isinstance(x, Absent))


@rule("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if isinstance(x, Absent):
        raise Unsupported("the optional is empty")
    return x
