"""A failure on its way through an engine that carries only text or plain data.

The engine's own text comes first, so that it reads as before, even where its end is cut off. One
line of JSON follows it. Other people's data can end up in such text, so it is never a pickle.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from .._json.line import MARK, MAX_LINE, read_line, write_line
from .._json.read import from_dict
from .._json.write import to_dict_for_hop, to_dict_for_store
from .._log.failures import log_failure
from .._model.native import set_cause
from .._model.origin import add_worker_frame, mark_worker
from .._model.record import Labels
from .._policy.policy import MIN_BYTES, Policy, checked_labels, require_policy
from .._util.attempt import or_else
from .._util.errors import require_exception
from .parcel import allowed_beside, redact

# Where an engine's dict holds our document.
KEY = "safe_exc"

_Data = TypeVar("_Data", str, dict[str, Any])


def pack_text(
    exc: BaseException,
    text: str,
    *,
    labels: Labels | None = None,
    policy: Policy | None = None,
    log: bool = True,
) -> str:
    """Return an engine's `text` about `exc` as the policy allows it, and a line for `unpack_text`.

    That line holds `exc` as JSON, in at most 100 kB. `labels` go into its origin. Unless `log` is
    False, this calls `log_failure` too.
    """
    require_exception(exc, "pack_text")
    require_policy(policy)
    _require_text(text, "pack_text")
    describe = functools.partial(to_dict_for_hop, exc, labels and checked_labels(labels), policy)
    if log:
        log_failure(exc, labels=labels, policy=policy)
    text = allowed_beside(exc, text, policy, is_masked=True, is_cut=False)
    return _with_line(text, describe, MAX_LINE)


def _with_line(text: str, describe: Callable[[int], Any], max_bytes: int) -> str:
    line = or_else("", write_line, describe, max_bytes)
    body = text.removesuffix("\n")
    return f"{body}{line}{text[len(body) :]}"


def unpack_text(text: str) -> tuple[BaseException | None, str]:
    """Return the failure that `pack_text` put somewhere in `text`, and the text without it.

    With none, or one that was damaged on its way, return None and `text`. Like ``from_dict``, this
    is safe for text from a sender that you do not trust.
    """
    _require_text(text, "unpack_text")
    # The last one, since ours follows the failure's message, which may quote another.
    _, start, rest = text.rpartition(f"\n{MARK}")
    found = or_else(None, _read, rest) if start else None
    if found is None:
        return None, text
    return found[0], text.replace(start + found[1], "")  # An engine may repeat its text.


def _read(rest: str) -> tuple[BaseException, str]:
    """Return the failure, and the start of `rest` that held it."""
    data, end = read_line(rest)
    exc = from_dict(data)
    if type(line := data.get("mark")) is str:
        add_worker_frame(exc, line)
    return exc, rest[:end]


def _require_text(text: object, function: str) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{function}() takes text as a string, but got {type(text).__name__}")


# WHAT A QUEUE STORES


def pack_stored(
    exc: BaseException,
    data: _Data,
    *,
    labels: Labels | None = None,
    keep: Collection[str] = (),
    max_bytes: int = MAX_LINE,
    log: bool = True,
) -> _Data:
    """Return what to store in place of `data`, which is an engine's own text or dict about `exc`.

    It is `data` as the policy allows it, and `exc` with a store's defaults in at most `max_bytes`.
    Text gains the line of `pack_text`, and a dict the key "safe_exc". The values of the keys in
    `keep` stay as they are, at any depth: name those by which the engine finds its way. Unless
    `log` is False, this calls `log_failure` too.
    """
    require_exception(exc, "pack_stored")
    if not isinstance(data, (str, dict)):
        raise TypeError(f"pack_stored() takes a string or a dict, but got {type(data).__name__}")
    if not MIN_BYTES <= max_bytes <= MAX_LINE:
        raise ValueError(f"max_bytes takes {MIN_BYTES:,} to {MAX_LINE:,}, but got {max_bytes!r}")
    describe = functools.partial(to_dict_for_store, exc, labels and checked_labels(labels))
    if log:
        log_failure(exc, labels=labels)

    def allowed(value: Any) -> Any:
        if not isinstance(value, dict):
            return redact(exc, value, stored=True)
        return {key: each if key in keep else allowed(each) for key, each in value.items()}

    stored: _Data = allowed(data)
    if isinstance(stored, str):
        return _with_line(stored, describe, max_bytes)
    document = or_else(None, describe, max_bytes)
    return stored if document is None else {**stored, KEY: document}


def add_cause(error: BaseException, data: _Data) -> _Data:
    """Make the failure that `pack_stored` or `pack_text` put in `data` the cause of `error`.

    Returns text without our line, and a dict as it is. If `data` holds no failure, or a damaged
    one, `error` is left alone. This is safe for data from a sender that you do not trust.
    """
    require_exception(error, "add_cause")
    found = None
    if isinstance(data, str):
        found, data = unpack_text(data)
    elif isinstance(data, dict) and KEY in data:
        found = or_else(None, from_dict, data[KEY])
    if found is not None:
        mark_worker(found)
        set_cause(error, found)
    return data
