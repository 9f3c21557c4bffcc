"""Take out of a record what the rules have turned off."""

from typing import Any

from .._model.layout import layout_of
from .._model.record import Record
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .frame_locals import masked_again
from .like_bare import drop_what_bare_lacks
from .rules import Rules

# The place of ``_metadata`` among the details in a SyntaxError's ``args``.
_METADATA = 6


def omit(record: Record, rules: Rules) -> None:
    if not rules.origin:
        record.origin = None
    if not rules.attributes and not record.singleton:
        _drop_attributes(record)
    elif rules.attributes == "bare":
        drop_what_bare_lacks(record)
    if rules.source in ("none", "line") and issubclass(record.cls, SyntaxError):
        _cut_compiled_text(record, keeps_line=rules.source == "line")
    if not rules.frames:
        record.frames = None
    if not isinstance(stack := record.frames, Stack):
        return
    if rules.source != "function":
        stack = stack.with_source(rules.source)
    hides_locals = rules.locals is False or rules.secret_names
    if hides_locals and any(site.variables or site.values for site in stack.sites):
        is_off = rules.locals is False
        stack = stack.changed(_without_locals if is_off else lambda s: masked_again(s, rules))
    record.frames = stack


def _without_locals(site: CallSite) -> CallSite:
    return site._replace(variables=(), values=())


def _drop_attributes(record: Record) -> None:
    """``args`` and the builtin fields stay, since the message is made from them."""
    added, before = layout_of(record.cls).added, len(record.values())
    record.fields = {k: v for k, v in (record.fields or {}).items() if k not in added}
    record.attributes = {k: v for k, v in (record.attributes or {}).items() if k == "__notes__"}
    # The class's own reducer would bring its attributes back.
    if len(record.values()) < before or record.recipe or record.state:
        record.recipe = record.state = None
        record.lost += ("attributes",)


def _cut_compiled_text(record: Record, *, keeps_line: bool) -> None:
    """From Python 3.14, a SyntaxError holds all of the text that was compiled."""
    fields = record.fields or {}
    whole = fields.pop("_metadata", None)
    cut = _with_one_line(whole, fields) if keeps_line else None
    if cut is not None:
        fields["_metadata"] = cut
    if len(record.args) == 2 and type(details := record.args[1]) is tuple:
        last = (cut,) if cut is not None and len(details) > _METADATA else ()
        record.args = record.args[0], details[:_METADATA] + last


def _with_one_line(metadata: Any, fields: dict[str, Any]) -> tuple[int, int, str] | None:
    """Blank all but the line that the error shows anyway. "Did you mean" is worked out from it."""
    shown: Any = fields.get("text")
    if type(metadata) is not tuple or [*map(type, (*metadata, shown))] != [int, int, str, str]:
        return None
    first, offset, compiled = metadata
    lines = enumerate(compiled.split("\n"), 1)
    kept = (line if n == fields.get("lineno") and line in shown else "" for n, line in lines)
    return first, offset, "\n".join(kept)
