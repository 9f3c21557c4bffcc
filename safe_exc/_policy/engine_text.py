"""Apply the rules to what an engine sends beside a failure: mostly its printed traceback."""

import re
from typing import Any

from .._traceback.mark import PRINTED_MARK
from .._util.attempt import or_else
from .._util.lazy import lazy_pattern
from .._util.nested import with_leaves_replaced
from .._util.text import message_of
from .gate import Gate
from .own_reducers import Wording, reworded
from .reach import chain_of
from .redaction import Redactor, redacted

# A frame as Python prints it: the line that names it, and then its source, which is indented
# further. Inside a group, each line starts with a bar.
_FRAME = lazy_pattern(
    r"""^(?P<head>(?P<margin>(?: +\|)? +)File "[^\n]*", line -?\w+, in [^\n]*(?:\n|\Z))"""
    r"""(?:(?P=margin)  [^\n]*(?:\n|\Z))*""",
    re.MULTILINE,
)


def outgoing_beside(gate: Gate, data: Any) -> Any:
    """`data` is text, or plain data with text in it. It is returned itself if nothing changes."""
    rules, chain = gate.rules, chain_of(gate.root)
    wordings = [*gate.reducers.wordings(chain), *gate.reducers.wordings_within(chain)]
    if not rules.attributes:
        wordings += _repr_without_attributes(gate.root)
    hides_source = not rules.frames or rules.source == "none"

    def outgoing(text: Any) -> Any:
        if type(text) is not str:
            return text
        text = reworded(text, wordings)
        if not rules.origin:  # The failure may have come from another worker.
            text = PRINTED_MARK.sub("", text)
        if hides_source:
            text = _FRAME.sub(r"\g<head>" if rules.frames else "", text)
        return redacted(rules.redact, None, text)

    if rules.redact is not None:
        return Redactor(outgoing).value(data)
    may_change = wordings or hides_source or not rules.origin
    return with_leaves_replaced(data, outgoing) if may_change else data


def _repr_without_attributes(exc: BaseException) -> list[Wording]:
    """An engine may send the repr, and that of a dataclass lists its attributes."""
    text = None if type(exc).__repr__ is BaseException.__repr__ else or_else(None, repr, exc)
    return [(text, f"{type(exc).__name__}({message_of(exc)!r})")] if text else []
