"""Frames as JSON, as structlog and so Airflow write them. The exception that was raised is first.

[{"exc_type": "KeyError", "exc_value": "'nut'", "is_cause": false,
  "frames": [{"filename": "/srv/shop.py", "lineno": 4, "name": "take"}]}]
"""

from typing import Any

from ..patterns import UNNAMED
from ..printed import Frame, Printed


def is_chain(value: object) -> bool:
    return type(value) is list and bool(value) and all(map(_is_exception, value))


def _is_exception(entry: object) -> bool:
    if type(entry) is not dict:
        return False
    return type(entry.get("exc_type")) is str and type(entry.get("frames")) is list


def chain(entries: list[dict[str, Any]]) -> Printed:
    raised, *earlier = found = [_exception(entry) for entry in entries]
    for later, before, entry in zip(found, earlier, entries[1:], strict=False):
        later.before, later.before_is_cause = before, entry.get("is_cause") is True
    return raised


def _exception(entry: dict[str, Any]) -> Printed:
    printed = Printed(name=entry["exc_type"].strip(), has_header=True)
    message = entry.get("exc_value")
    for each in _listed(entry, "frames"):
        if type(each) is dict and each.get("filename"):
            printed.frames.append(_frame(each, str(each.get("name") or UNNAMED)))
        else:  # It stands for the middle of a long traceback.
            printed.gaps.append("some frames were left out of the text")
    if type(place := entry.get("syntax_error")) is dict:
        printed.place, message = _frame(place, None), place.get("msg")
    printed.text += str(message).split("\n") if message else [None]
    printed.workers_lines = len(printed.text)
    printed.text += map(str, _listed(entry, "exc_notes"))
    printed.members = [chain(each) for each in _listed(entry, "exceptions") if is_chain(each)]
    return printed


def _listed(entry: dict[str, Any], key: str) -> list[Any]:
    return items if type(items := entry.get(key)) is list else []


def _frame(entry: dict[str, Any], function: str | None) -> Frame:
    # Some stores keep every number as a double, or as text.
    number = str(entry.get("lineno")).removesuffix(".0")
    line = int(number) if number.isdecimal() and len(number) < 10 else None
    source = str(entry.get("line") or "").strip().partition("\n")[0]
    return Frame(str(entry.get("filename")), line, function, [source] if source else [])
