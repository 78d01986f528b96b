"""Bring every supported op into the small set that later phases know."""

from dataclasses import dataclass

from mlir import ir
from mlir.dialects import arith

from flowir.ir import (
    NoMatch,
    Pass,
    PatternPass,
    Rewrite,
    apply_patterns,
    build,
    pattern,
    replace,
    run_pipeline,
    walk,
)
from flowir.ir.tensor_ops import empty
from flowir.ir.values import is_tensor
from flowir.passes.input.normalize import decompose_control, decompose_tensor

_TOSA_TO_LINALG = (
    "func.func(tosa-optional-decompositions,tosa-infer-shapes,tosa-make-broadcastable,"
    "tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale=true},tosa-to-tensor)"
)

_INDEX_TO_ARITH = {
    **{name: f"{name}i" for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{name: f"{name}i" for name in ("divs", "divu", "ceildivs", "ceildivu", "floordivs")},
    **{name: f"{name}i" for name in ("rems", "remu", "maxs", "maxu", "mins", "minu")},
    **{"shrs": "shrsi", "shru": "shrui", "casts": "index_cast", "castu": "index_castui"},
    **{"constant": "constant", "bool.constant": "constant"},
}


@dataclass(frozen=True)
class Normalize(Pass, flag="input-normalize"):
    """Rewrite TOSA, affine, index, named and the rarer tensor and loop ops as simpler ones.

    Work on tensors becomes `linalg.generic` ops, slices and reshapes. A parallel loop around
    tensors becomes `scf.for`, since the kernels inside it use the threads.
    """

    def run(self, op: ir.Operation) -> None:
        dialects = {inner.name.partition(".")[0] for inner in walk(op)}
        if "tosa" in dialects:
            run_pipeline(op, [_TOSA_TO_LINALG])
        if dialects & {"tosa", "affine"}:
            run_pipeline(op, ["affine-expand-index-ops", "lower-affine"])
        run_pipeline(op, ["linalg-generalize-named-ops"])
        apply_patterns(op, [*decompose_control.PATTERNS, *decompose_tensor.PATTERNS, *_PATTERNS])
        for inner in walk(op):
            if _is_elementwise_on_tensors(inner):
                with ir.InsertionPoint(inner), inner.location:
                    replace(inner, decompose_tensor.elementwise(inner))


def _is_elementwise_on_tensors(op: ir.Operation) -> bool:
    # A select on a scalar picks a whole tensor, and the two need not have the same shape.
    name = op.name
    is_elementwise = name.startswith(("arith.", "math.")) or name == "tensor.bitcast"
    return is_elementwise and len(op.operands) > 0 and is_tensor(op.operands[0])


@pattern(*(f"index.{name}" for name in _INDEX_TO_ARITH))
def index_to_arith(op: ir.OpView) -> Rewrite:
    name = "arith." + _INDEX_TO_ARITH[op.operation.name.removeprefix("index.")]
    attributes = {"value": op.attributes["value"]} if name == "arith.constant" else {}
    return ir.Operation.create(name, [op.result.type], list(op.operands), attributes)


@pattern("index.cmp")
def index_comparison_to_arith(op: ir.OpView) -> Rewrite:
    attribute = ir.AttrBuilder.get("IndexCmpPredicateAttr")
    predicate = next(
        p for p in arith.CmpIPredicate if attribute(p, op.context) == op.attributes["pred"]
    )
    return arith.cmpi(predicate, *op.operands)


@pattern("index.sizeof")
def fold_index_width(op: ir.OpView) -> Rewrite:
    return build.index(64)


@pattern("math.clampf")
def expand_clamp(op: ir.OpView) -> Rewrite:
    """Upstream's own expansion swaps the two bounds."""
    value, low, high = op.operands
    return arith.maximumf(arith.minimumf(value, high), low)


@pattern("ub.poison")
def define_poison(op: ir.OpView) -> Rewrite:
    type = op.result.type
    if isinstance(type, ir.RankedTensorType):
        sizes = [size if size >= 0 else build.index(0) for size in type.shape]
        return empty(sizes, type.element_type)
    if isinstance(type, ir.IntegerType | ir.IndexType | ir.FloatType):
        return build.constant(0, type)
    return NoMatch("only host code has values of other types")


_PATTERNS = (
    index_to_arith,
    index_comparison_to_arith,
    fold_index_width,
    expand_clamp,
    define_poison,
)


@dataclass(frozen=True)
class DefinePoison(PatternPass, flag="input-define-poison"):
    """Replace `ub.poison`, which upstream's folders may leave, by zero or an empty tensor."""

    patterns = (define_poison,)
