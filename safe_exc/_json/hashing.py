"""Keys that would make a dict or a set slow to build. Their hashes are easy to choose."""

import decimal
from collections import Counter
from typing import Any

from .._util.attempt import or_else

# Keys that share a hash are all compared with each other.
MAX_COLLISIONS = 1000
# Comparing a decimal with an integer converts that, in quadratic time.
MAX_COMPARED_BITS = 128


def too_costly_to_hash(keys: list[Any]) -> str | None:
    """The reason, if there is one."""
    hashes = or_else([], lambda: list(map(hash, keys)))
    if len(set(hashes)) == len(hashes):
        return None
    counts = Counter(hashes)
    if max(counts.values()) > MAX_COLLISIONS:
        return f"more than {MAX_COLLISIONS} keys share one hash"
    parts = [key for key, code in zip(keys, hashes, strict=True) if counts[code] > 1]
    for part in parts:
        if type(part) in (tuple, frozenset):
            parts += part
    if decimal.Decimal in map(type, parts) and any(map(_is_huge, parts)):
        return "keys that hold a decimal and a huge integer share one hash"
    return None


def _is_huge(value: object) -> bool:
    return type(value) is int and value.bit_length() > MAX_COMPARED_BITS
