"""Send no value that the bare pickle lacks, apart from what the traceback prints.

This is for a program's own call of cloudpickle or dill, while only the engines are switched on.
A bare pickle holds no cause, so each exception in the chain goes as a copy that only prints like
it. One that the pickle also holds as a value arrives twice: whole there, and as this copy here.
"""

from collections.abc import Callable
from typing import Any

from .._model.graph import Links
from .._model.layout import layout_of, members_of
from .._model.native import ATOMS, chain_links, link
from .._model.record import Record
from .._model.restore import restore
from .._model.state import constructor_args
from .._model.synthetic import stand_in
from .._util.text import message_of


def drop_what_bare_lacks(record: Record) -> None:
    """A bare pickle holds no slot, and leaves those to the constructor."""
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
        """A group's members are among its ``args``, so the bare pickle has those."""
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
