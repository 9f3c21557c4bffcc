"""Count the test suite's failures that survive each pickler: ``python benchmarks/fidelity.py``."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from pathlib import Path

import tblib.pickling_support

import safe_exc

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from failures import FAILURES, describe
from helpers import caught
from library_failures import LIBRARY_FAILURES

EVERY = {**FAILURES, **LIBRARY_FAILURES}
ASPECTS = {
    "class and values": ("class", "values"),
    "frames too": ("frames",),
    "text too": ("printed",),
}


def score(prepare: Callable[[BaseException], object]) -> list[int]:
    """How many keep each aspect, and all those before it."""
    counts = [0] * len(ASPECTS)
    for func, expressions in EVERY.values():
        exc = caught(func)
        sent = describe(exc, expressions)
        prepare(exc)
        try:
            got = describe(pickle.loads(pickle.dumps(exc)), expressions)
        except Exception:  # The failure is lost, which is what we count.
            continue
        for position, keys in enumerate(ASPECTS.values()):
            if any(got[key] != sent[key] for key in keys):
                break
            counts[position] += 1
    return counts


def main() -> None:
    # In this order, because an installation stays.
    contenders = {
        "pickle": lambda exc: None,
        "tblib": lambda exc: (
            tblib.pickling_support.install(),
            tblib.pickling_support.install(exc),
        ),
        "safe_exc": lambda exc: safe_exc.install(),
    }
    print(f"Of {len(EVERY)} failures: {', '.join(ASPECTS)}")
    for name, prepare in contenders.items():
        print(f"{name:<10}", *score(prepare))


if __name__ == "__main__":
    main()
