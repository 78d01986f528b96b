"""Parse MLIR text whose bulk is weights: decode those on all cores, and give MLIR the rest."""

import ctypes
import os
import re
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_char_p, c_size_t, c_void_p
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from mlir import ir

from flowir.frontends.mlir.nesting import Buffer, check_nesting
from flowir.ir import array_attribute, bridge
from flowir.ir.recovery import parse_module
from flowir.runtime.buffers import ALIGNMENT, zeroed_pages
from flowir.runtime.cpu import thread_count
from flowir.support.native import library_path

# What MLIR prints. Text in any other form is left to its parser.
_SECTION = re.compile(rb"\n\{-#\s+dialect_resources: \{\s+builtin: \{")
_ENTRY = re.compile(rb',?\s+([\w$.]+): "0x[0-9A-Fa-f]{8}')
_LEAST_BYTES = 1 << 15
_BYTES_PER_JOB = 1 << 23

_replace_resource = bridge.function(
    "flowirReplaceResource", c_bool, bridge.Handle, c_char_p, c_char_p, c_void_p, c_size_t
)


class _Weight(NamedTuple):
    name: bytes
    start: int
    """Of its digits, after those of its alignment."""
    size: int


def parse_large_text(text: Buffer, name: str, context: ir.Context) -> ir.Module | None:
    """The module, or None if the text has no large resource or needs MLIR's own reading of one."""
    weights = _find_weights(text)
    arrays = _decode(text, weights, context) if weights else None
    if arrays is None:
        return None
    # Each weight leaves a mark, in case the context had its name already.
    marks = [os.urandom(8).hex().encode() for _ in weights]
    pieces, position = [], 0
    for weight, mark in zip(weights, marks):
        pieces += [text[position : weight.start], mark.hex().encode()]
        position = weight.start + 2 * weight.size
    rest = b"".join([*pieces, text[position:]])
    check_nesting(rest, name)
    module = parse_module(name, context, rest)
    replaced = (
        _replace_resource(context, weight.name, mark, array.ctypes.data, array.size)
        for weight, mark, array in zip(weights, marks, arrays)
    )
    return module if all(replaced) else None


def _find_weights(text: Buffer) -> list[_Weight]:
    section = _SECTION.match(text, max(text.find(b"\n{-#"), 0))
    weights, position = [], section.end() if section else len(text)
    while (entry := _ENTRY.match(text, position)) and (end := text.find(b'"', entry.end())) >= 0:
        size, is_odd = divmod(end - entry.end(), 2)
        if size >= _LEAST_BYTES and not is_odd:
            weights.append(_Weight(entry[1], entry.end(), size))
        position = end + 1
    return weights


def _decode(text: Buffer, weights: list[_Weight], context: ir.Context) -> list[np.ndarray] | None:
    """The weights' bytes, which live as long as `context`. None if a digit is wrong."""
    decode = ctypes.CDLL(str(library_path("flowir_hex"))).flowir_decode_hex
    decode.restype, decode.argtypes = c_bool, [c_void_p, c_size_t, c_void_p]
    *offsets, total = accumulate((w.size + -w.size % ALIGNMENT for w in weights), initial=0)
    arena, digits = zeroed_pages(total), np.frombuffer(text, np.uint8).ctypes.data
    arrays = [arena[offset : offset + w.size] for offset, w in zip(offsets, weights)]
    jobs = [
        (digits + w.start + 2 * at, min(_BYTES_PER_JOB, w.size - at), array.ctypes.data + at)
        for w, array in zip(weights, arrays)
        for at in range(0, w.size, _BYTES_PER_JOB)
    ]
    with ThreadPoolExecutor(thread_count(None)) as pool:
        if not all(pool.map(decode, *zip(*jobs))):
            return None
    with context, ir.Location.unknown():  # A resource that nothing names keeps the arena alive.
        array_attribute(arena, ir.RankedTensorType.get([total], ir.IntegerType.get_unsigned(8)))
    return arrays
