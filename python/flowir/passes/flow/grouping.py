"""Decide which tensor ops share a kernel.

Each dispatch has one root op, whose results go to memory, and holds the producers that are worth
computing on the way. Any grouping is correct, since kernel generators fall back to scratch.
"""

from mlir import ir

from flowir.ir import defining_op
from flowir.passes.flow import fusion_rules as rules
from flowir.passes.flow.fusion_graph import Access, Group, Kind, Node, build_graph


def group_ops(ops: list[ir.Operation], limits: rules.Limits) -> list[Group]:
    """The dispatches for the ops of a function, given in order."""
    nodes = build_graph(ops)
    for node in nodes:
        if node.kind is Kind.HEAVY:
            _claim_epilogue(node, limits)
    groups = []
    for node in reversed(nodes):
        if node.epilogue_end is not None and node.epilogue_end is not node:
            node.groups = dict.fromkeys(node.epilogue_end.groups, Access.ONCE)
        else:
            _join_readers(node, limits)
        if node.reason and node.needs_kernel:
            groups.append(Group(node))
            node.groups[groups[-1]] = Access.ONCE
        for group in node.groups:
            group.add(node)
    for group in groups:
        group.members = _in_operand_order(group)
    return groups[::-1]


def _claim_epilogue(heavy: Node, limits: rules.Limits) -> None:
    chain, reason = _epilogue(heavy, limits)
    if all(member.op.block == heavy.op.block for member in chain):
        chain[-1].reason = f"it ends the epilogue of a product: {reason}"
        for member in chain:
            member.epilogue_end = chain[-1]


def _epilogue(heavy: Node, limits: rules.Limits) -> tuple[list[Node], str]:
    """`heavy` and the longest run of its consumers that ends in one value, and what stopped it."""
    chain, best = [heavy], 1
    waiting = {user for user, _ in heavy.users}
    while waiting and not chain[-1].escapes:
        user = min(waiting, key=lambda node: node.order)
        if waiting == {user} and rules.reduces_long_rows(user, chain, limits):
            return [*chain, user], "the rows are reduced"
        if reason := rules.why_not_epilogue(user, chain, limits):
            return chain[:best], reason
        chain.append(user)
        waiting.remove(user)
        if not waiting and user.kind is not Kind.VIEW:
            best = len(chain)
        waiting.update(later for later, _ in user.users)
    return chain[:best], "the host program reads it or a consumer"


def _join_readers(node: Node, limits: rules.Limits) -> None:
    """Put `node` in the groups that read it, or give it the reason to be stored."""
    readers: dict[Group, Access] = {}
    for user, operand in node.readers:
        own = rules.access_of(user, operand, limits)
        for group, access in user.groups.items():
            if user.kind in (Kind.REDUCTION, Kind.HEAVY):
                access = Access.ONCE  # Its own loops decide how it reads.
            readers[group] = readers.get(group, Access.ONCE) | access | own
    is_dead = not readers and not node.asserts and node.kind is not Kind.OPAQUE
    apart = None if is_dead else rules.why_not_inlined(node, readers, limits)
    node.reason = node.reason or rules.why_stored(node) or apart
    # A view or a fill costs its readers nothing, even if it is also stored.
    if apart is None and (node.reason is None or not node.needs_kernel or node.is_source):
        node.groups = readers


def _in_operand_order(group: Group) -> list[Node]:
    """An order that depends on the wiring alone, so that equal layers make equal dispatches."""
    waiting, ordered = {member.op: member for member in group.members}, []

    def visit(node: Node) -> None:
        del waiting[node.op]
        for source in map(defining_op, [*node.op.operands, *node.captured]):
            if source in waiting:
                visit(waiting[source])
        ordered.append(node)

    visit(group.root)
    return ordered
