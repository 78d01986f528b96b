"""Decide which tensor ops share a kernel.

Each dispatch has one root op, whose results go to memory, and holds the producers that are worth
computing on the way. Any grouping is correct, since kernel generators fall back to scratch.
"""

from mlir import ir

from flowir.ir import defining_op
from flowir.passes.flow import fusion_rules as rules
from flowir.passes.flow.fusion_costs import Reading
from flowir.passes.flow.fusion_graph import Group, Kind, Node, build_graph

Readings = dict[Node, dict[Group, Reading]]
"""For each node, the dispatches that compute it."""


def group_ops(ops: list[ir.Operation], limits: rules.Limits) -> list[Group]:
    """The dispatches for the ops of a function, given in order."""
    nodes = build_graph(ops)
    for node in nodes:
        if node.kind is Kind.HEAVY and not node.is_pinned:
            _claim_epilogue(node, limits)
    groups = []
    readings: Readings = {}
    for node in reversed(nodes):
        if node.epilogue_end is not None and node.epilogue_end is not node:
            readings[node] = dict.fromkeys(readings[node.epilogue_end], Reading())
        elif node.epilogue_end is node and rules.is_stored_as_piece(node, limits):
            node.reason = None
            readings[node] = dict.fromkeys(readings[node.users[0][0]], Reading())
        else:
            readings[node] = _join_readers(node, readings, limits)
        if node.reason and node.needs_kernel:
            groups.append(Group(node))
            readings[node][groups[-1]] = Reading()
        for group, reading in readings[node].items():
            group.add(node, reading.size(node))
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


def _join_readers(node: Node, readings: Readings, limits: rules.Limits) -> dict[Group, Reading]:
    """The groups that read `node` and compute it too. If it must be stored, give it the reason."""
    readers: dict[Group, Reading] = {}
    for user, operand in node.readers:
        own = rules.access_of(user, operand, limits)
        for group, outer in readings[user].items():
            reading = outer.through(user, operand, own)
            readers[group] = readers[group] | reading if group in readers else reading
    is_dead = not readers and not node.asserts and node.kind is not Kind.OPAQUE
    apart = None if is_dead else rules.why_not_inlined(node, readers, limits)
    node.reason = node.reason or rules.why_stored(node) or apart
    # A view or a fill costs its readers nothing, even if it is also stored.
    is_free = not node.needs_kernel or node.is_source
    return readers if apart is None and (node.reason is None or is_free) else {}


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
