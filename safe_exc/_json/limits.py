"""What a document may hold. The writer stays within these, and the reader refuses more."""

from collections.abc import Iterable, Sequence

FORMAT = "safe_exc"
VERSION = 1

MAX_EXCEPTIONS = 200_000
MAX_FRAMES = 2_000_000
MAX_VALUES = 5_000_000
MAX_DEPTH = 128
MAX_BASES = 64
MAX_TRIES_AT_BASES = 500
MAX_POSITION = 2**31 - 2
# Python prints a member once for each way to reach it, which shared groups make exponential.
MAX_REPEATS = 1_000_000
EXCEPTION_WEIGHT = 10


def repeats(order: Iterable[int], members: Sequence[Sequence[int]], frames: Sequence[int]) -> int:
    """How much more work printing takes than if no group shared a member. Members come first."""
    visits = [0] * len(members)
    total = 0
    for position in reversed(list(order)):
        count = min(visits[position] or 1, MAX_REPEATS)
        total += (count - 1) * (EXCEPTION_WEIGHT + frames[position])
        for member in members[position]:
            visits[member] += count
    return total
