"""Describe an exception as plain data."""

from typing import Any

from .._model.capture import capture
from .._model.graph import Graph
from .._model.layout import layout_of
from .._model.placeholder import for_subject
from .._model.record import Record
from .._model.synthetic import is_stand_in, printing_guards, real_class
from .._traceback.stack import Stack
from .._util.errors import require_exception
from .._util.secrets import MASK, is_secret
from .._util.text import is_printable, message_of, repr_of, same_message
from . import limits
from .checks import TAG, is_plain_name, read_text, write_text
from .frames import write_frame
from .read import read_document
from .trust import Trust
from .values import ValueWriter


def to_dict(
    exc: BaseException, *, locals: bool = False, source: bool = True, attributes: bool = True
) -> dict[str, Any]:
    """Return `exc`, with its chain and frames, as plain JSON data for `from_dict`.

    Values that JSON cannot hold become placeholders, and those under secret-looking names are
    masked. ``locals=True`` adds short reprs of each frame's locals. ``source=False`` leaves out
    source lines, and ``attributes=False`` the attributes that a class or its user added.
    """
    require_exception(exc, "to_dict")
    graph = capture(exc, with_locals=locals)

    referred: list[int] = []

    def refer(other: BaseException) -> int | None:
        referred.append(graph.adopt(other))
        return _if_kept(referred[-1])

    values = ValueWriter(refer)
    entries: list[dict[str, Any]] = []
    frames_left = limits.MAX_FRAMES
    for position, record in enumerate(graph.records):  # Grows as values lead to more exceptions.
        if position >= limits.MAX_EXCEPTIONS:
            _note(entries[0], f"only the first {position:,} exceptions are stored")
            break
        entry = _describe(record, values, attributes=attributes)
        if not source:
            entry.get("fields", {}).pop("_metadata", None)  # A SyntaxError's whole file.
        links = {"cause": _if_kept(record.cause), "context": _if_kept(record.context)}
        entry.update(links, suppress_context=record.suppress)
        if record.members:
            entry["members"] = [member for member in record.members if _if_kept(member) is not None]
        sites = list(record.frames.sites) if isinstance(record.frames, Stack) else []
        if len(sites) > frames_left:
            _note(entry, f"only the last {frames_left:,} of {len(sites):,} frames are stored")
            del sites[: len(sites) - frames_left]
        frames_left -= len(sites)
        entry["frames"] = [write_frame(site, source=source, with_locals=locals) for site in sites]
        entries.append(entry)
    _limit_repeats(graph, entries)
    _mark_frozen(graph, entries, refers=bool(referred))
    return {"format": limits.FORMAT, "version": limits.VERSION, "exceptions": entries}


def _if_kept(position: int | None) -> int | None:
    return position if position is not None and position < limits.MAX_EXCEPTIONS else None


def _note(entry: dict[str, Any], text: str) -> None:
    entry.setdefault("notes", []).append(f"[safe_exc: {text}]")


def _describe(record: Record, values: ValueWriter, *, attributes: bool) -> dict[str, Any]:
    layout = layout_of(record.cls)
    module, qualname, name, bases = layout.name
    message = message_of(record.source) if record.message is None else record.message
    entry: dict[str, Any] = {"class": write_text(qualname), "module": write_text(module)}
    if name != qualname.rpartition(".")[2]:
        entry["name"] = name
    entry["bases"] = [write_text(base) for base in bases[-limits.MAX_BASES :]]
    entry["message"] = None if message is None else write_text(message)
    own = dict(record.attributes or {})
    if record.state is not None and isinstance(record.state[0], dict):
        own = {**record.state[0], **own}
    if (notes := own.pop("__notes__", None)) is not None:
        entry["notes"] = [write_text(note) for note in _notes_as_printed(notes)]
    fields = record.fields or {}
    if record.subject is not None:
        fields = {**fields, "obj": for_subject(*record.subject)}
    # A constructor's arguments often stay in ``args`` as well.
    secrets = {
        id(value)
        for key, value in (*own.items(), *fields.items())
        if type(value) in (str, bytes) and len(value) > 1 and is_secret(key, value)
    }
    entry["args"] = [values.write(MASK if id(arg) in secrets else arg) for arg in record.args]
    if not attributes:
        fields, own = {k: v for k, v in fields.items() if k not in layout.added}, {}
    for key, named in (("fields", fields), ("attributes", own)):
        written = {
            name: values.write(MASK if is_secret(name, value) else value)
            for name, value in named.items()
            if type(name) is str and is_plain_name(name)
        }
        if written:
            entry[key] = written
    if record.group is not None:
        entry["group_message"], entry["members_arg"] = write_text(record.group[0]), record.group[1]
        if record.group[1] is not None:  # However large the document, this is no placeholder.
            as_tuple = type(record.args[record.group[1]]) is tuple
            entry["args"][record.group[1]] = {TAG: "tuple", "value": []} if as_tuple else []
    host, pid = record.origin or ()
    entry["origin"] = {"host": write_text(host), "pid": pid}
    return entry


def _notes_as_printed(notes: Any) -> list[str]:
    if type(notes) not in (list, tuple):
        return [repr_of(notes)]
    texts = (message_of(note) for note in notes)
    return ["<note str() failed>" if text is None else text for text in texts]


def _limit_repeats(graph: Graph, entries: list[dict[str, Any]]) -> None:
    members = [entry.get("members", ()) for entry in entries]
    order = [position for position in graph.order if position < len(entries)]
    if limits.repeats(order, members, [len(r["frames"]) for r in entries]) <= limits.MAX_REPEATS:
        return
    _note(entries[0], "a member that several groups share is stored in the first only")
    seen: set[int] = set()
    for entry in entries:
        if "members" in entry:
            entry["members"] = [m for m in dict.fromkeys(entry["members"]) if m not in seen]
            seen.update(entry["members"])


def _mark_frozen(graph: Graph, entries: list[dict[str, Any]], *, refers: bool) -> None:
    """A reader may not run a class's code to see if it still prints, so we try it here."""
    real = {
        layout_of(type(record.source)).name: real_class(type(record.source))
        for record in graph.records
    }
    has_code = (not layout_of(cls).builtin_str or printing_guards((cls,)) for cls in real.values())
    if not any(has_code) and not refers:
        return
    trust = Trust([cls for cls in real.values() if not is_stand_in(cls)])
    bare = [{**entry, "frames": []} for entry in entries]
    document = {"format": limits.FORMAT, "version": limits.VERSION, "exceptions": bare}
    rebuilt = read_document(document, trust.choose)
    for record, entry, exc in zip(graph.records, entries, rebuilt, strict=False):
        message = None if entry["message"] is None else read_text(entry["message"])
        # A stand-in cannot tell how its real class would print.
        unknown = is_stand_in(type(record.source)) and record.lost
        changed = message is not None and (unknown or not same_message(message_of(exc), message))
        if changed or (not is_printable(exc) and is_printable(record.source)):
            entry["pin_message"] = True
