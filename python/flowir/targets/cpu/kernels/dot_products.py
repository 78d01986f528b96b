"""Instructions that add several products to each 32-bit lane, and the tiles made of them.

A fragment is a vector of 32-bit words, each of which holds a step's neighbours along the depth.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from mlir import ir
from mlir.dialects import llvm, vector

from flowir.analysis.contractions import Factor
from flowir.ir import build
from flowir.kernel.arithmetic import Values, create, multiply_add, same
from flowir.kernel.register_tile import RegisterTile
from flowir.targets.host.machine import Machine

Kind = Literal["u8", "s8", "s16", "bf16"]
LARGEST_SHORT = 2**15 - 1


@dataclass(frozen=True)
class DotProduct:
    """One instruction. Its two factors may come in either order."""

    feature: str
    bytes: int
    kinds: tuple[Kind, Kind]
    intrinsic: str
    form: Literal["accumulates", "sums", "saturates", "assembly"] = "accumulates"
    """Whether it adds to the lanes itself, gives sums of pairs, or gives them in 16 bits.

    An `intrinsic` in assembly accumulates too. It is for a feature that LLVM is not told of.
    """


_MADD = {64: "x86.avx512.pmaddw.d.512", 32: "x86.avx2.pmadd.wd", 16: "x86.sse2.pmadd.wd"}
# The fastest first. AMX and i8mm, which give a block of sums, need `sums_per_instruction` too.
DOT_PRODUCTS = (
    DotProduct("avx512vnni", 64, ("u8", "s8"), "x86.avx512.vpdpbusd.512"),
    DotProduct("avxvnni", 32, ("u8", "s8"), "x86.avx512.vpdpbusd.256"),
    DotProduct("avx512vnni", 64, ("s16", "s16"), "x86.avx512.vpdpwssd.512"),
    DotProduct("avxvnni", 32, ("s16", "s16"), "x86.avx512.vpdpwssd.256"),
    DotProduct("avx512bw", 64, ("u8", "s8"), "x86.avx512.pmaddubs.w.512", "saturates"),
    DotProduct("avx2", 32, ("u8", "s8"), "x86.avx2.pmadd.ub.sw", "saturates"),
    DotProduct("ssse3", 16, ("u8", "s8"), "x86.ssse3.pmadd.ub.sw.128", "saturates"),
    DotProduct("avx512bw", 64, ("s16", "s16"), _MADD[64], "sums"),
    DotProduct("avx2", 32, ("s16", "s16"), _MADD[32], "sums"),
    DotProduct("sse2", 16, ("s16", "s16"), _MADD[16], "sums"),
    DotProduct("avx512bf16", 64, ("bf16", "bf16"), "vdpbf16ps $3, $2, $0", "assembly"),
    DotProduct("dotprod", 16, ("s8", "s8"), "aarch64.neon.sdot"),
    DotProduct("dotprod", 16, ("u8", "u8"), "aarch64.neon.udot"),
)


@dataclass(frozen=True)
class DotTile(RegisterTile):
    needs_small_pairs: bool = False
    """Whether it is exact only because of what the right factor's `Packing` promises."""
    recentres: bool = False
    """Whether it takes an unsigned right factor less 128, which its zero point makes up for."""
    finish: Callable[[ir.Value], ir.Value] = lambda sums: sums
    """From what the steps have left in a row's registers to its sums."""


@dataclass(frozen=True)
class ShortTile(DotTile):
    """Sums pairs of bytes in 16 bits, and so is exact only for a left factor that is small enough.

    `left` is the type that holds any left number. `ShortSums` chooses between the three tiles.
    """

    whole: DotTile = field(kw_only=True)
    """Sums a whole run in 16 bits."""
    wide: DotTile = field(kw_only=True)
    """Takes shorts, and is exact for all."""


def dot_tile(
    machine: Machine,
    plain: RegisterTile,
    left: Factor[Any],
    right: Factor[Any],
    *,
    small_pairs: bool = False,
    group: int | None = None,
    in_runs: bool = False,
    portable: bool = False,
) -> DotTile | None:
    """The fastest exact tile of the size of `plain` for the numbers of two factors, if any.

    With `group`, its sums are integers of that many products, whatever `plain` sums in. With
    `in_runs`, the innermost loop of the depth is a multiple of `RUN`.
    """
    integer = ir.IntegerType.get_signless(32)
    accumulator = integer if group else plain.accumulator
    for dot, kinds, is_swapped in _candidates(machine):
        if dot.bytes > 4 * plain.columns:
            continue
        recentres = bool(group) and kinds == ("s8", "s8") and _fits(right, "u8")
        recentres = recentres and not _fits(right, "s8")
        may_look = in_runs and not group and dot.form == "saturates"
        narrows = may_look and kinds[0] == "s8" and left.number.type == _element("s16")
        if not _fits(left, "s16" if narrows else kinds[0]):
            continue
        if not (recentres or _fits(right, kinds[1])):
            continue
        if accumulator != (ir.F32Type.get() if "bf16" in kinds else integer):
            continue
        largest = _largest(left) * _largest(right) if dot.form == "saturates" else 0
        make = partial(_tile, replace(plain, accumulator=accumulator), portable)
        if 2 * largest <= LARGEST_SHORT:
            # Half of a group's products fall in each 16-bit lane.
            stays_short = 0 < largest * (group or 0) // 2 <= LARGEST_SHORT
            return replace(make(dot, is_swapped, stays_short), recentres=recentres)
        if small_pairs and kinds[1] == "s8":
            return replace(make(dot, is_swapped), needs_small_pairs=True)
        if may_look and (narrows or kinds[0] == "u8") and right.number.type.width == 8:
            wide = DotProduct(dot.feature, dot.bytes, ("s16", "s16"), _MADD[dot.bytes], "sums")
            pairs = vars(make(dot, is_swapped)) | {"left": _element("s16" if narrows else "u8")}
            return ShortTile(**pairs, whole=make(dot, is_swapped, True), wide=make(wide, False))
    return None


def _tile(
    plain: RegisterTile,
    portable: bool,
    dot: DotProduct,
    is_swapped: bool,
    stays_short: bool = False,
) -> DotTile:
    kinds = (dot.kinds[1], dot.kinds[0]) if is_swapped else dot.kinds
    left, right = map(_element, kinds)
    form = left, right, plain.accumulator, plain.rows, plain.columns, 32 // left.width
    if portable:
        return DotTile(*form, partial(_portable, kinds))
    tile = DotTile(*form, partial(_native, dot, is_swapped, stays_short))
    finish = partial(_by_registers, dot, partial(_add_pairs, dot))
    return replace(tile, finish=finish) if stays_short else tile


def short_multiply_add(
    machine: Machine, left: Factor[Any], right: Factor[Any], lanes: int
) -> Callable[[Values, Values, Values], Values] | None:
    """An instruction that adds the products of two factors which are widened to 32-bit lanes.

    It takes each lane as a pair of shorts, of which an unsigned factor's second is zero.
    """
    if not (_fits(left, "s16") and _fits(right, "s16") and (left.is_unsigned or right.is_unsigned)):
        return None
    for dot, kinds, _ in _candidates(machine):
        if kinds == ("s16", "s16") and 4 * lanes >= dot.bytes and lanes.bit_count() == 1:
            return partial(_native, dot, False, False)
    return None


def has_dot_product(machine: Machine, kind: Kind) -> bool:
    return any(kinds == (kind, kind) for _, kinds, _ in _candidates(machine))


def wants_small_pairs(machine: Machine) -> bool:
    """Whether the fastest instruction for bytes is one that saturates."""
    forms = (dot.form for dot, kinds, _ in _candidates(machine) if kinds == ("u8", "s8"))
    return next(forms, None) == "saturates"


def has_small_pairs(weights: np.ndarray) -> bool:
    """Whether `vpmaddubsw` cannot saturate on signed bytes, paired along their last axis."""
    pairs = weights[..., :-1:2].astype(np.int16) + weights[..., 1::2]
    return bool(np.abs(pairs).max(initial=0) <= LARGEST_SHORT // 255)


def _candidates(machine: Machine) -> Iterator[tuple[DotProduct, tuple[Kind, Kind], bool]]:
    for dot in DOT_PRODUCTS:
        if dot.feature in machine.features:
            yield dot, dot.kinds, False
            yield dot, (dot.kinds[1], dot.kinds[0]), True


def _element(kind: Kind) -> ir.Type:
    return ir.BF16Type.get() if kind == "bf16" else ir.IntegerType.get_signless(int(kind[1:]))


def _fits(factor: Factor[Any], kind: Kind) -> bool:
    type = factor.number.type
    if kind == "bf16" or not isinstance(type, ir.IntegerType):
        return bool(type == _element(kind))
    if kind == "u8":
        return factor.is_unsigned and type.width <= 8
    return bool(type.width + factor.is_unsigned <= _element(kind).width)


def _largest(factor: Factor[Any]) -> int:
    width = int(factor.number.type.width)
    return (1 << width) - 1 if factor.is_unsigned else 1 << (width - 1)


def reinterpreted(value: ir.Value, element: ir.Type) -> ir.Value:
    """The bits of a vector, as elements of another width."""
    count = value.type.shape[0] * value.type.element_type.width // element.width
    type = ir.VectorType.get([count], element)
    return value if value.type == type else create("vector.bitcast", type, value)


def _call(intrinsic: str, type: ir.Type, *operands: ir.Value) -> ir.Value:
    return llvm.CallIntrinsicOp(type, f"llvm.{intrinsic}", operands, [], []).results[0]


def _by_registers(dot: DotProduct, body: Callable[..., ir.Value], *rows: ir.Value) -> ir.Value:
    """An intrinsic takes one register, and a row of a tile is several."""
    (width,), lanes = rows[0].type.shape, dot.bytes // 4
    pieces = [
        body(*(vector.shuffle(row, row, list(range(at, at + lanes))) for row in rows))
        for at in range(0, width, lanes)
    ]
    while len(pieces) > 1:
        both = list(range(2 * pieces[0].type.shape[0]))
        pieces = [vector.shuffle(*pair, both) for pair in zip(pieces[::2], pieces[1::2])]
    return pieces[0]


def _add_pairs(dot: DotProduct, words: ir.Value) -> ir.Value:
    shorts = reinterpreted(words, _element("s16"))
    return _call(_MADD[dot.bytes], words.type, shorts, build.constant(1, shorts.type))


def _native(
    dot: DotProduct, is_swapped: bool, stays_short: bool, left: Values, right: Values, sums: Values
) -> Values:
    def step(total: ir.Value, *words: ir.Value) -> ir.Value:
        if dot.form == "assembly":
            return llvm.inline_asm(total.type, [total, *words], dot.intrinsic, "=v,0,v,v")
        factors = [reinterpreted(word, _element(kind)) for word, kind in zip(words, dot.kinds)]
        if dot.form == "accumulates":
            return _call(dot.intrinsic, total.type, total, *factors)
        if dot.form == "sums":
            return same("arith.addi", total, _call(dot.intrinsic, total.type, *factors))
        shorts, word = reinterpreted(total, _element("s16")), total.type.element_type
        pairs = _call(dot.intrinsic, shorts.type, *factors)
        if stays_short:
            return reinterpreted(same("arith.addi", shorts, pairs), word)
        return same("arith.addi", total, _add_pairs(dot, reinterpreted(pairs, word)))

    factors = [*right, *left] if is_swapped else [*left, *right]
    return [_by_registers(dot, step, *sums, *factors)]


def _portable(kinds: tuple[Kind, Kind], left: Values, right: Values, sums: Values) -> Values:
    """The same sums from the same fragments, in ops that every CPU has."""
    (total,), width = sums, _element(kinds[0]).width

    def number(words: ir.Value, kind: Kind, place: int) -> ir.Value:
        def shifted(name: str, value: ir.Value, bits: int) -> ir.Value:
            return same(name, value, build.constant(bits, value.type))

        top = shifted("arith.shli", words, 32 - width * (place + 1))
        low = shifted("arith.shrsi" if kind[0] == "s" else "arith.shrui", top, 32 - width)
        if kind == "bf16":
            return create("arith.bitcast", total.type, shifted("arith.shli", low, width))
        return low

    for place in range(32 // width):
        factors = number(left[0], kinds[0], place), number(right[0], kinds[1], place)
        total = multiply_add(*factors, total, fused=False)
    return [total]
