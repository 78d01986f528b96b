"""Raise the generic forms that front ends emit to `linalg_ext` ops."""

from dataclasses import dataclass

from flowir.ir import PatternPass
from flowir.passes.input.idioms.arg_compare import raise_arg_compare
from flowir.passes.input.idioms.attention import raise_attention


@dataclass(frozen=True)
class RaiseIdioms(PatternPass, flag="input-raise-idioms", needs="generics"):
    """Recognize attention, and reductions that find a position, as `linalg_ext` ops.

    Attention is a product, an optional scalar scale, any additive masks, a softmax, an optional
    select that zeroes fully masked rows or NaN, and a second product. There may be casts between
    f32 and f16 or bf16 on the way: the scores then stay in f32, and are not rounded. A reduction is
    raised only if its index is used, and keeps its own comparison.
    """

    patterns = (raise_attention, raise_arg_compare)
