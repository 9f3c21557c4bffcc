"""Change what builtin containers hold, without changing the containers."""

import operator
from collections.abc import Callable
from typing import Any

MAX_DEPTH = 6


def with_leaves_replaced(data: Any, replace: Callable[[Any], Any], depth: int = MAX_DEPTH) -> Any:
    """A copy of `data`, or `data` itself if nothing in it changes. Keys stay as they are."""
    kind = type(data)
    if kind not in (list, tuple, dict) or not depth:
        return replace(data)
    old = list(data.values() if kind is dict else data)
    new = [with_leaves_replaced(item, replace, depth - 1) for item in old]
    if all(map(operator.is_, old, new)):
        return data
    return dict(zip(data, new, strict=True)) if kind is dict else kind(new)
