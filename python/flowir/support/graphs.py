"""Orders of the nodes of a graph."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def post_order(
    roots: Iterable[Node],
    children: Callable[[Node], Iterable[Node]],
    seen: set[Node] | None = None,
) -> list[Node]:
    """What `roots` reach and `seen` lacks, children first. Extends `seen`.

    It is not recursive, since chains can be long.
    """
    seen = set() if seen is None else seen
    order: list[Node] = []
    path: list[Node] = []
    stack: list[Iterator[Node]] = [iter(roots)]
    while stack:
        for node in stack[-1]:
            if node not in seen:
                seen.add(node)
                path.append(node)
                stack.append(iter(children(node)))
                break
        else:
            stack.pop()
            if path:
                order.append(path.pop())
    return order
