"""The fusion policy. Each `why_` rule gives its reason to keep ops apart, or None to fuse them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from flowir.analysis.contractions import depthwise_channel
from flowir.ir.slices import RESHAPES
from flowir.kernel.structured import is_costly
from flowir.passes.flow.fusion_costs import Reading, merges_axes
from flowir.passes.flow.fusion_graph import Access, Group, Kind, Node, extents

# An index's size is exponential in the depth of its divisions, and each guard is a branch.
_MOST_DIVISIONS, _MOST_GUARDS = 3, 4
_EVALUATIONS_PER_OP = 4
_MOST_OVERLAP, _MOST_COSTLY_OVERLAP = 2.5, 1.25


@dataclass(frozen=True)
class Limits:
    """What the rules need to know of a target."""

    # Bounds the depth of a kernel's expressions, and the time that LLVM takes for it.
    most_scalar_ops: int = field(default=96, metadata={"help": "most ops to fuse into one kernel"})
    long_row: int = field(
        default=4096,
        metadata={"help": "fewest columns of a product that takes a reduction of its rows along"},
    )
    window_ops: tuple[str, ...] = field(
        default=("linalg_ext.winograd_transform",),
        metadata={"help": "ops that read overlapping windows, and can store in any order"},
    )
    stores_pieces: bool = field(
        default=False,
        metadata={"help": "whether a product can store into its part of a pad or a concatenation"},
    )


def why_stored(node: Node) -> str | None:
    """Why the results of `node` must be in memory, whatever reads them."""
    if node.escapes:
        return "the host program reads it"
    if any(user.reason and not user.needs_kernel for user, _ in node.readers):
        return "a view of it is needed in memory"
    return None


def why_not_inlined(node: Node, readers: Mapping[Group, Reading], limits: Limits) -> str | None:
    """Why the dispatches that read `node` do not compute it themselves."""
    for group, reading in readers.items():
        if reason := why_apart(node, group, reading, limits):
            return reason
    if node.is_light:
        return None
    if not readers:
        return "nothing reads it, but it may fail a check"
    if len(readers) > 1:
        return "several dispatches read it"
    if any(group.root.op.block != node.op.block for group in readers):
        return "its reader is inside a loop or a branch"
    return None


def why_apart(node: Node, group: Group, reading: Reading, limits: Limits) -> str | None:
    """Why `node` is not worth computing inside `group`, which reads it."""
    access = reading.access
    if node.op.name in ("tensor.empty", "arith.constant"):
        return None
    if Access.WHOLE in access:
        return "its reader takes operands only from memory"
    if reason := _why_too_large(node, group, reading, limits):
        return reason
    if node.is_source or node.is_pinned:
        return None
    if node.kind in (Kind.HEAVY, Kind.OPAQUE):
        return "it needs loops of its own"
    if Access.GATHERED in access and node.op.name in RESHAPES and merges_axes(node.op):
        return "each index that gathers from it would have to be divided"
    if node.is_light:
        is_full = len(group.members) >= limits.most_scalar_ops
        return "its reader's dispatch has too many ops" if is_full else None
    if Access.FACTOR in access:
        return "it would be computed in the inner loop of a product"
    if group.weight + node.weight > limits.most_scalar_ops:
        return "its reader's dispatch has too many ops"
    if node.kind is Kind.REDUCTION:
        return _why_reduction_apart(node, group, access)
    return _why_map_apart(node, group, reading)


def _why_too_large(node: Node, group: Group, reading: Reading, limits: Limits) -> str | None:
    """The bounds that keep the time to compile a chain of views linear in its length."""
    is_repeated = len(reading.paths) > 1
    most_size = _EVALUATIONS_PER_OP * limits.most_scalar_ops
    if is_repeated and group.size + reading.size(node) > most_size:
        return "its reader would evaluate it at too many places"
    for path in reading.onward(node):
        if path.divisions > _MOST_DIVISIONS:
            return "its reader's indices would nest too many divisions"
        if path.guards > _MOST_GUARDS:
            return "its reader would nest too many pads and concatenations"
    return None


def _why_reduction_apart(node: Node, group: Group, access: Access) -> str | None:
    if group.has_heavy:
        return "its reader's dispatch holds a product"
    if group.rows not in (None, extents(node.op.results[0])):
        return "its reader's dispatch reduces other rows"
    if Access.PARTIAL in access:
        return "it is read through a slice or a window"
    return None


def _why_map_apart(node: Node, group: Group, reading: Reading) -> str | None:
    access = reading.access
    if node.asserts and Access.PARTIAL in access:
        return "the elements that are not read would go unchecked"
    if node.op.name == "tensor.pad" and Access.GATHERED not in access:
        return None
    is_cheap = node.generic is None or not is_costly(node.generic)
    if reading.overlap > (_MOST_OVERLAP if is_cheap else _MOST_COSTLY_OVERLAP):
        return "overlapping slices would each compute it"
    if Access.REPEATED not in access:
        return None
    if Access.PARTIAL in access or group.has_heavy or not _follows_reduction(node):
        return "each element would be computed many times"
    return None


def _follows_reduction(node: Node, depth: int = 8) -> bool:
    """Whether `node` works on the row statistics of a reduction, as a layer norm's rsqrt does."""
    return depth > 0 and any(
        extents(source.op.results[0]) == extents(node.op.results[0])
        and (source.kind is Kind.REDUCTION or _follows_reduction(source, depth - 1))
        for source in node.inputs.values()
    )


def is_stored_as_piece(node: Node, limits: Limits) -> bool:
    """Whether the end of an epilogue goes straight to its place in a pad or a concatenation."""
    if not limits.stores_pieces or node.escapes or len(node.users) != 1:
        return False
    ((user, _),) = node.users
    is_assembly = user.op.name in ("tensor.pad", "tensor.concat") and user.kind is Kind.MAP
    return is_assembly and user.reason is not None and user.op.block == node.op.block


def why_not_epilogue(user: Node, chain: list[Node], limits: Limits) -> str | None:
    """Why `user` does not extend `chain`, which is a heavy op and some of its consumers."""
    if user.epilogue_end is not None:
        return "a consumer is in the dispatch of another product"
    if user.kind in (Kind.REDUCTION, Kind.HEAVY, Kind.OPAQUE):
        return "a consumer needs loops of its own"
    if len(user.op.results) != 1:
        return "a consumer has several results"
    if sum(node.weight for node in (*chain[1:], user)) > limits.most_scalar_ops:
        return "its consumers have too many ops"
    for operand, source in user.inputs.items():
        if source not in chain or user.ignores(operand):
            continue
        if user.asserts:
            return "a consumer gathers or makes a check"
        if not _reads_in_step(user, operand, limits):
            return "a consumer does not take its elements one by one, in their order"
    return None


def _reads_in_step(user: Node, operand: int, limits: Limits) -> bool:
    """Whether `user` takes its operand element by element, with the same innermost dimension."""
    if user.op.name in RESHAPES:
        return extents(user.op.operands[0])[-1:] == extents(user.op.result)[-1:]
    generic = user.generic
    if generic is None or not generic.is_one_to_one(operand):
        return False
    keeps_order = (generic.spanned(operand) or [])[-1:] == generic.parallel[-1:]
    return keeps_order or user.inputs[operand].op.name in limits.window_ops


def reduces_long_rows(user: Node, chain: list[Node], limits: Limits) -> bool:
    """Whether `user` reduces the rows of a product that is too wide to be worth storing."""
    if user.kind is not Kind.REDUCTION or user.epilogue_end or chain[0].generic is None:
        return False
    if [operand for operand, source in user.inputs.items() if source in chain] != [0]:
        return False
    shape, generic = user.op.operands[0].type.shape, user.generic
    if generic is None:
        is_last = user.op.attributes["dimension"].value == len(shape) - 1
    else:
        is_last = generic.is_one_to_one(0) and list(generic.loops[0][-1:]) == generic.reduced
    return is_last and shape[-1] >= limits.long_row


def access_of(user: Node, operand: int, limits: Limits) -> Access:
    """How `user` reads one of its operands."""
    generic = user.generic
    if user.kind is Kind.OPAQUE:
        return Access.WHOLE
    if user.gathers(operand):
        return Access.GATHERED | Access.REPEATED | Access.PARTIAL
    if user.op.name in ("tensor.extract_slice", "tensor.pad"):
        return Access.PARTIAL
    if user.op.name in limits.window_ops:
        return Access.REPEATED
    if generic is None or operand >= generic.input_count or generic.is_one_to_one(operand):
        return Access.ONCE
    if generic.spanned(operand) is None:
        is_factor = user.kind is Kind.HEAVY and depthwise_channel(generic) is None
        return Access.REPEATED | Access.PARTIAL | (Access.FACTOR if is_factor else Access.ONCE)
    return Access.REPEATED | (Access.FACTOR if user.kind is Kind.HEAVY else Access.ONCE)
