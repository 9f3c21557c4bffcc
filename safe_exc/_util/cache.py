"""A cache that cannot grow without bound."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Cache(dict[K, V]):
    """Starts again when it is full. That keeps a hit as cheap as a ``dict`` lookup."""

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
