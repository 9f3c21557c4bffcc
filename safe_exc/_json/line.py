"""A document as one line, which can follow an engine's own text about the same failure."""

import binascii
import json
import zlib
from collections.abc import Callable
from typing import Any

# JSON holds no line break, so a failure that quotes such a line cannot start one inside it.
MARK = "[safe_exc: the same failure as data] "
# An engine may copy the text into its logs, its own error's causes and its user interface.
MAX_LINE = 100_000
# A longer document goes compressed, as one JSON string. A recursion or a chain of retries shrinks
# a hundredfold, and so arrives whole.
MAX_PLAIN = 20_000
MAX_DOCUMENT = 2_000_000


def write_line(describe: Callable[[int], Any], max_bytes: int = MAX_LINE) -> str:
    """Return a line break and the line. ``describe(size)`` gives a document of at most `size`."""
    room = max_bytes - len(MARK) - 1
    data = json.dumps(describe(MAX_DOCUMENT))
    if len(data) > min(MAX_PLAIN, room):
        compressed = binascii.b2a_base64(zlib.compress(data.encode()), newline=False)
        data = min(data, json.dumps(compressed.decode()), key=len)
    if len(data) > room:
        data = json.dumps(describe(room))
    return f"\n{MARK}{data}"


def read_line(rest: str) -> tuple[Any, int]:
    """Return the document at the start of `rest`, which follows `MARK`, and its length there."""
    data, end = json.JSONDecoder().raw_decode(rest[:MAX_LINE])
    if type(data) is str:
        data = json.loads(zlib.decompressobj().decompress(binascii.a2b_base64(data), MAX_DOCUMENT))
    return data, end
