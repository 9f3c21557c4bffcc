"""Describe an exception as plain data."""

from __future__ import annotations

from typing import Any

from .._attempt import is_printable, message_of, repr_of
from .._classes import is_stand_in, real_class
from .._graph import Graph, suppresses
from .._guards import guards_for
from .._layout import has_builtin_str, layout_of
from .._meta import first_sender, here, meta_of, require_exception
from .._outgoing import outgoing_parts, outgoing_sites
from .._secrets import MASK, is_secret
from .._state import same_message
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
    graph = Graph(exc)

    def refer(other: BaseException) -> int | None:
        return _if_kept(graph.adopt(other))

    values = ValueWriter(refer)
    records: list[dict[str, Any]] = []
    frames_left = limits.MAX_FRAMES
    for position, node in enumerate(graph.nodes):  # Grows as values lead to more exceptions.
        if position >= limits.MAX_EXCEPTIONS:
            _note(records[0], f"only the first {position:,} exceptions are stored")
            break
        record = _describe(node.exc, values, attributes=attributes)
        if not source:
            record.get("fields", {}).pop("_metadata", None)  # A SyntaxError's whole file.
        links = {"cause": _if_kept(node.cause), "context": _if_kept(node.context)}
        record.update(links, suppress_context=suppresses(node.exc))
        if node.members:
            record["members"] = [member for member in node.members if _if_kept(member) is not None]
        sites = outgoing_sites(node.exc, locals)
        if len(sites) > frames_left:
            _note(record, f"only the last {frames_left:,} of {len(sites):,} frames are stored")
            del sites[: len(sites) - frames_left]
        frames_left -= len(sites)
        record["frames"] = [write_frame(site, source=source, with_locals=locals) for site in sites]
        records.append(record)
    _limit_repeats(graph, records)
    _mark_pins(graph, records)
    return {"format": limits.FORMAT, "version": limits.VERSION, "exceptions": records}


def _if_kept(position: int | None) -> int | None:
    return position if position is not None and position < limits.MAX_EXCEPTIONS else None


def _note(record: dict[str, Any], text: str) -> None:
    record.setdefault("notes", []).append(f"[safe_exc: {text}]")


def _describe(exc: BaseException, values: ValueWriter, *, attributes: bool) -> dict[str, Any]:
    parts = outgoing_parts(exc)
    layout = layout_of(parts.cls)
    module, qualname, name, bases = layout.name
    message = message_of(exc)
    record: dict[str, Any] = {"class": write_text(qualname), "module": write_text(module)}
    if name != qualname.rpartition(".")[2]:
        record["name"] = name
    record["bases"] = [write_text(base) for base in bases[-limits.MAX_BASES :]]
    record["message"] = None if message is None else write_text(message)
    own = dict(parts.attributes or {})
    if parts.state is not None and isinstance(parts.state[0], dict):
        own = {**parts.state[0], **own}
    if (notes := own.pop("__notes__", None)) is not None:
        record["notes"] = [write_text(note) for note in _notes_as_printed(notes)]
    fields = parts.fields or {}
    # A constructor's arguments often stay in ``args`` as well.
    secrets = {
        id(value)
        for key, value in (*own.items(), *fields.items())
        if type(value) in (str, bytes) and len(value) > 1 and is_secret(key, value)
    }
    record["args"] = [values.write(MASK if id(arg) in secrets else arg) for arg in parts.args]
    if not attributes:
        fields, own = {k: v for k, v in fields.items() if k not in layout.slots}, {}
    for key, entries in (("fields", fields), ("attributes", own)):
        written = {
            name: values.write(MASK if is_secret(name, value) else value)
            for name, value in entries.items()
            if type(name) is str and is_plain_name(name)
        }
        if written:
            record[key] = written
    if parts.group is not None:
        record["group_message"], record["members_arg"] = write_text(parts.group[0]), parts.group[1]
        if parts.group[1] is not None:  # However large the document, this is no placeholder.
            as_tuple = type(parts.args[parts.group[1]]) is tuple
            record["args"][parts.group[1]] = {TAG: "tuple", "value": []} if as_tuple else []
    host, pid = first_sender(exc) or here()
    record["origin"] = {"host": write_text(host), "pid": pid}
    return record


def _notes_as_printed(notes: Any) -> list[str]:
    if type(notes) not in (list, tuple):
        return [repr_of(notes)]
    texts = (message_of(note) for note in notes)
    return ["<note str() failed>" if text is None else text for text in texts]


def _limit_repeats(graph: Graph, records: list[dict[str, Any]]) -> None:
    members = [record.get("members", ()) for record in records]
    order = [position for position in graph.order if position < len(records)]
    if limits.repeats(order, members, [len(r["frames"]) for r in records]) <= limits.MAX_REPEATS:
        return
    _note(records[0], "a member that several groups share is stored in the first only")
    seen: set[int] = set()
    for record in records:
        if "members" in record:
            record["members"] = [m for m in dict.fromkeys(record["members"]) if m not in seen]
            seen.update(record["members"])


def _mark_pins(graph: Graph, records: list[dict[str, Any]]) -> None:
    """A reader may not run a class's code to see if it still prints, so we try it here."""
    real = {layout_of(type(node.exc)).name: real_class(type(node.exc)) for node in graph.nodes}
    has_code = (not has_builtin_str(cls) or guards_for((cls,)) for cls in real.values())
    if not any(has_code) and not graph.has_adopted():
        return
    trust = Trust([cls for cls in real.values() if not is_stand_in(cls)])
    bare = [{**record, "frames": []} for record in records]
    document = {"format": limits.FORMAT, "version": limits.VERSION, "exceptions": bare}
    rebuilt = read_document(document, trust.choose)
    for node, record, exc in zip(graph.nodes, records, rebuilt, strict=False):
        message = None if record["message"] is None else read_text(record["message"])
        # A stand-in cannot tell how its real class would print.
        unknown = is_stand_in(type(node.exc)) and meta_of(node.exc).lost
        changed = message is not None and (unknown or not same_message(message_of(exc), message))
        if changed or (not is_printable(exc) and is_printable(node.exc)):
            record["pin_message"] = True
