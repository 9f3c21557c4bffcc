"""Order the nodes of a graph without recursion."""

from collections.abc import Callable, Iterable


def post_order(
    roots: Iterable[int], edges: Callable[[int], Iterable[int]]
) -> tuple[list[int], list[tuple[int, int]]]:
    """Order indexes so that each follows those it points at. Also return the edges that cannot."""
    order: list[int] = []
    backward: list[tuple[int, int]] = []
    finished: dict[int, bool] = {}
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        path = [(root, iter(edges(root)))]
        while path:
            source, targets = path[-1]
            for target in targets:
                if target not in finished:
                    finished[target] = False
                    path.append((target, iter(edges(target))))
                    break
                if not finished[target]:
                    backward.append((source, target))
            else:
                finished[source] = True
                order.append(source)
                path.pop()
    return order, backward
