"""Apply the rules to what an engine sends beside a failure: mostly its printed traceback."""

import re
from typing import Any

from .._traceback.worker_frame import PRINTED_WORKER_FRAME
from .._util.attempt import or_else
from .._util.lazy import lazy_pattern
from .._util.text import message_of
from .gate import Gate
from .reach import chain_of
from .redaction import Redactor, redacted
from .reducers import Wording, reworded

# A frame as Python prints it: the line that names it, and then its source, which is indented
# further. Inside a group, each line starts with a bar.
_FRAME = lazy_pattern(
    r"""^(?P<head>(?P<margin>(?: +\|)? +)File "[^\n]*", line -?\w+, in [^\n]*(?:\n|\Z))"""
    r"""(?:(?P=margin)  [^\n]*(?:\n|\Z))*""",
    re.MULTILINE,
)


def outgoing_beside(gate: Gate, data: Any) -> Any:
    """Apply the rules to text, or to plain data with text in it. Unchanged data is not copied."""
    rules, chain = gate.rules, chain_of(gate.root)
    wordings = [*gate.reducers.wordings(chain), *gate.reducers.wordings_within(chain)]
    if not rules.attributes:
        wordings += _repr_without_attributes(gate.root)
    hides_source = not rules.frames or rules.source == "none"

    masker = gate.masker() if rules.mask_messages else None
    if not (wordings or hides_source or not rules.origin or rules.redact is not None or masker):
        return data
    is_changed = False

    def outgoing(text: str) -> str:
        nonlocal is_changed
        new = reworded(text, wordings)
        if not rules.origin:  # The failure may have come from another worker.
            new = PRINTED_WORKER_FRAME.sub("", new)
        if hides_source:
            new = _FRAME.sub(r"\g<head>" if rules.frames else "", new)
        new = redacted(rules.redact, masker, new)
        new = new if masker is None else masker.in_message(new)
        is_changed |= new != text
        return new

    redactor = Redactor(outgoing)
    copy = redactor.value(data)
    return copy if is_changed or redactor.has_cut or rules.redact is not None else data


def _repr_without_attributes(exc: BaseException) -> list[Wording]:
    """Reword the repr of `exc`, which an engine may send, and which may list its attributes."""
    text = None if type(exc).__repr__ is BaseException.__repr__ else or_else(None, repr, exc)
    return [(text, f"{type(exc).__name__}({message_of(exc)!r})")] if text else []
