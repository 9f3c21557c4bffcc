"""Take out of a record what the rules have turned off."""

from .._model.layout import layout_of
from .._model.record import Record
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .frame_locals import masked_again
from .rules import Rules

# The place of ``_metadata`` among the details in a SyntaxError's ``args``.
_METADATA = 6


def omit(record: Record, rules: Rules) -> None:
    if not rules.origin:
        record.origin = None
    if not rules.attributes and not record.singleton:
        _drop_attributes(record)
    if rules.source in ("none", "line") and issubclass(record.cls, SyntaxError):
        _drop_compiled_text(record)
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


def _drop_compiled_text(record: Record) -> None:
    """From Python 3.14, a SyntaxError holds all of the text that was compiled."""
    if record.fields:
        record.fields.pop("_metadata", None)
    if len(record.args) == 2 and type(details := record.args[1]) is tuple:
        record.args = record.args[0], details[:_METADATA]
