"""Take out of a record what the rules have turned off."""

from collections.abc import Callable
from typing import Any

from .._model.graph import Links
from .._model.layout import constructor_args, layout_of, members_of
from .._model.native import ATOMS, chain_links, link
from .._model.record import Record
from .._model.restore import restore
from .._model.synthetic import stand_in
from .._traceback.sites import CallSite
from .._traceback.stack import Stack
from .._util.text import message_of
from .locals import masked_again
from .policy import Rules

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


# NO MORE THAN THE BARE PICKLE
#
# Send no value that the bare pickle lacks, apart from what the traceback prints.
#
# This is for a program's own call of cloudpickle or dill, while only the engines are switched on. A
# bare pickle holds no cause, so each exception in the chain goes as a copy that only prints like
# it. One that the pickle also holds as a value arrives twice: whole there, and as this copy here.


def drop_what_bare_lacks(record: Record) -> None:
    """Take out the slots, which a bare pickle leaves to the constructor."""
    record.subject = None
    layout = layout_of(record.cls)
    if record.recipe or record.state or layout.slots.isdisjoint(record.fields or ()):
        return
    record.fields = {k: v for k, v in (record.fields or {}).items() if k not in layout.slots}
    record.lost += ("attributes",)
    if record.group is None:
        record.recipe = record.cls, constructor_args(record, None)


class PrintedChain:
    """Gives a graph the links of each exception as printed copies. `capture` obeys reducers."""

    def __init__(self, root: BaseException, capture: Callable[[BaseException], Record]) -> None:
        self._capture = capture
        # By id() of an exception: that exception, kept alive, and its copy.
        self._copies = {id(root): (root, root)}
        # By id() of a copy.
        self._records: dict[int, Record] = {}

    def record_of(self, exc: BaseException) -> Record:
        known = self._records.get(id(exc))
        return self._capture(exc) if known is None else known.copy()

    def links(self, follow: Callable[[BaseException], Links], exc: BaseException) -> Links:
        """Return the links of `exc` as copies, but not its members, which the bare pickle has."""
        cause, context, *members = follow(exc)
        return *(each if each is None else self._copy(each) for each in (cause, context)), *members

    def _copy(self, exc: BaseException) -> BaseException:
        if id(exc) not in self._copies:
            whole = self._capture(exc)
            self._copies[id(exc)] = exc, exc if whole.singleton else self._printed_copy(whole)
        return self._copies[id(exc)][1]

    def _printed_copy(self, whole: Record) -> BaseException:
        record = _as_printed(whole)
        members = [self._copy(member) for member in members_of(whole.source)] if whole.group else ()
        copy = record.source = restore(record, members)
        link(copy, *chain_links(whole.source))
        record.frames, self._records[id(copy)] = whole.frames, record
        return copy


def _as_printed(whole: Record) -> Record:
    cls, layout, message = whole.cls, layout_of(whole.cls), message_of(whole.source)
    if not (layout.static or layout.synthetic):  # cloudpickle may send a class with all its body.
        cls = stand_in(layout.name, cls.__mro__[1:], is_error=issubclass(cls, Exception))

    def is_shown(value: Any) -> bool:
        text = message or ""
        return type(value) in ATOMS and (value is None or str(value) in text or repr(value) in text)

    record = Record(cls, whole.args, message=message, lost=(*whole.lost, "attributes"))
    record.fields = {k: v for k, v in (whole.fields or {}).items() if k not in layout.added}
    if whole.group is not None:
        record.args, record.group = (whole.group[0], []), (whole.group[0], 1)
    elif not (layout.static and issubclass(cls, SyntaxError)):  # That prints its fields too.
        record.args = whole.args if all(map(is_shown, whole.args)) else (message,)
        record.fields = {k: v for k, v in record.fields.items() if is_shown(v)}
    notes: Any = (whole.attributes or {}).get("__notes__")
    if type(notes) in (list, tuple):
        record.attributes = {"__notes__": [note for note in notes if type(note) is str]}
    return record
