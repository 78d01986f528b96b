"""What `--explain` says of kernels on any target: which was chosen, and why not a faster one."""

from mlir import ir

from flowir.analysis.control import operations
from flowir.ir import ancestors, walk
from flowir.ir.generics import Generic
from flowir.ir.remarks import explain, is_explaining
from flowir.kernel import structured
from flowir.kernel.analysis import Contraction, summed_factors
from flowir.kernel.lift import can_lift
from flowir.kernel.tensors import Reduction


def explain_kernel(message: str) -> None:
    """A remark on the kernel that is being built."""
    if is_explaining("kernels"):
        owner = ir.InsertionPoint.current.block.owner.operation
        function = next(op for op in (owner, *ancestors(owner)) if op.name == "func.func")
        explain("kernels", function, f"@{function.attributes['sym_name'].value}: {message}")


def explain_general_path(executable: ir.Operation) -> None:
    """The ops of `linalg_ext` are left to their target, which may have kernels for them."""
    for op in operations(executable.regions[0].blocks[0])[:-1] if is_explaining("kernels") else ():
        if not op.name.startswith("linalg_ext.") and not can_lift(op):
            explain_kernel(f"scalar loops; no vector kernel takes '{op.name}': {_obstacle(op)}")


def _obstacle(op: ir.Operation) -> str:
    if op.name == "tensor.pad":
        return "its padding is not one value"
    if op.name != "linalg.generic":
        return "there is no rule for it or for its types"
    if not structured.is_liftable_body(Generic(op).block):
        odd = [inner.name for inner in walk(op) if len(inner.regions)]
        return f"its body has '{odd[0]}'" if odd else "its body is not plain scalar arithmetic"
    return "a result is not indexed by just the parallel loops, or a loop has no size of its own"


def why_no_product(stage: Reduction) -> str | None:
    """Why a reduction is not a matrix product or a convolution."""
    if Contraction.match(stage):
        return None
    if not summed_factors(stage, *stage.probe()):
        return "it is not one sum of products"
    return "no element of a factor is used twice, or a factor gathers or reads the sum"
