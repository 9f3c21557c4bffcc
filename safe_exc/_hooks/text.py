"""A failure on its way through an engine that carries only text.

The engine's own text comes first, so that it reads as before, even where its end is cut off. One
line of JSON follows it. Other people's data can end up in such text, so it is never a pickle.
"""

import binascii
import json
import zlib

from .._json.read import from_dict
from .._json.write import to_dict_for_hop
from .._model.origin import add_worker_frame
from .._model.record import Labels
from .._policy.policy import Policy, checked_labels, require_policy
from .._util.attempt import or_else
from .._util.errors import require_exception
from .parcel import redact

# An engine may copy the text into its logs, its own error's causes and its user interface.
MAX_LINE = 100_000
# A longer document goes compressed, as one JSON string. A recursion or a chain of retries shrinks
# a hundredfold, and so arrives whole.
MAX_PLAIN = 20_000
MAX_DOCUMENT = 2_000_000
# JSON holds no line break, so a failure that quotes such a line cannot start one inside it.
_START = "\n[safe_exc: the same failure as data] "


def pack_text(
    exc: BaseException, text: str, *, labels: Labels | None = None, policy: Policy | None = None
) -> str:
    """Return an engine's `text` about `exc` as the policy allows it, and a line for `unpack_text`.

    That line holds `exc` as JSON, in at most 100 kB. `labels` go into its origin.
    """
    require_exception(exc, "pack_text")
    require_policy(policy)
    _require_text(text, "pack_text")
    labels = labels and checked_labels(labels)
    text = redact(exc, text, policy=policy)
    data = or_else(None, _write, exc, labels, policy)
    body = text.removesuffix("\n")
    return text if data is None else f"{body}{_START}{data}{text[len(body) :]}"


def _write(exc: BaseException, labels: Labels | None, policy: Policy | None) -> str:
    data = json.dumps(to_dict_for_hop(exc, labels, policy, MAX_DOCUMENT))
    if len(data) > MAX_PLAIN:
        compressed = binascii.b2a_base64(zlib.compress(data.encode()), newline=False)
        data = min(data, json.dumps(compressed.decode()), key=len)
    room = MAX_LINE - len(_START)
    if len(data) > room:
        data = json.dumps(to_dict_for_hop(exc, labels, policy, room))
    return data


def unpack_text(text: str) -> tuple[BaseException | None, str]:
    """Return the failure that `pack_text` put somewhere in `text`, and the text without it.

    With none, or one that was damaged on its way, return None and `text`. Like ``from_dict``, this
    is safe for text from a sender that you do not trust.
    """
    _require_text(text, "unpack_text")
    # The last one, since ours follows the failure's message, which may quote another.
    _, start, rest = text.rpartition(_START)
    found = or_else(None, _read, rest[:MAX_LINE]) if start else None
    if found is None:
        return None, text
    return found[0], text.replace(start + found[1], "")  # An engine may repeat its text.


def _read(rest: str) -> tuple[BaseException, str]:
    """Return the failure, and the start of `rest` that held it."""
    data, end = json.JSONDecoder().raw_decode(rest)
    if type(data) is str:
        data = json.loads(zlib.decompressobj().decompress(binascii.a2b_base64(data), MAX_DOCUMENT))
    exc = from_dict(data)
    if type(line := data.get("mark")) is str:
        add_worker_frame(exc, line)
    return exc, rest[:end]


def _require_text(text: object, function: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{function}() takes text as a string, but got {type(text).__name__}")
