"""Small helpers for containers: a bounded cache, nested data, and the order of a graph."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(dict[K, V]):
    """A bounded cache. It starts again when full, so a hit is as cheap as a ``dict`` lookup."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._used = 0

    def put(self, key: K, value: V, weight: int = 1) -> V:
        if self._used + weight > self.capacity:
            self.clear()
            self._used = 0
        if weight <= self.capacity:
            self._used += weight
            self[key] = value
        return value


# NESTED CONTAINERS

MAX_DEPTH = 6


def with_leaves_replaced(data: Any, replace: Callable[[Any], Any], depth: int = MAX_DEPTH) -> Any:
    """Return a copy of `data`, or `data` itself if nothing in it changes. Keys stay as they are."""
    kind = type(data)
    if kind not in (list, tuple, dict) or not depth:
        return replace(data)
    old = list(data.values() if kind is dict else data)
    new = [with_leaves_replaced(item, replace, depth - 1) for item in old]
    if all(map(operator.is_, old, new)):
        return data
    return dict(zip(data, new, strict=True)) if kind is dict else kind(new)


# GRAPHS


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
