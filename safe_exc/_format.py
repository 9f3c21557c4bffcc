"""The vocabulary of the pickled form. Stored pickles fix every number here for good."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Reduction = tuple[Any, ...]

VERSION = 1

EXCEPTION = 0
SHELL = 1
FILL = 2
GRAPH = 3
TRACEBACK = 4
SEALED = 5
PLACEHOLDER = 6
GLOBAL = 7
CLASS = 8
CONSTRUCT = 9
FINISH = 10
DELIVERY = 11
SIMPLE = 12
EXISTING = 13


def step(kind: int, *payload: object) -> Reduction:
    """The reduction that makes the receiver run one of the steps in ``_wire``."""
    # Looked up late because the loader imports the modules that write these steps.
    return sys.modules["safe_exc._wire"].load, (VERSION, kind, *payload)


class Call:
    """Pickles as the result of a reduction."""

    __slots__ = ("reduction",)

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return self.reduction
