"""Find the failures inside JSON: documents at any depth, and tracebacks in strings."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._json.checks import SURROGATE
from .._json.limits import FORMAT
from .._json.read import from_dict
from .._text.grammar import Printed, parse
from .._text.read import lines_of
from .._text.scanner import blocks_in
from .._util.attempt import Caught, attempt
from .._util.errors import DecodeError
from .._util.text import message_of

# Each try that fails can cost as much as reading the text again.
MAX_FAILED_TRIES = 100
MAX_ENCODINGS = 5
_START = re.compile(r'\{\s*"|(?<!\\)"')
_OURS = re.compile(r'"format\\*"\s*:\s*\\*"safe_exc|"suppress_context\\*"\s*:')
_ONE_LINE_FIELDS = ("class", "name", "module", "file", "function")
_DECODER = json.JSONDecoder()


class Damaged(NamedTuple):
    """A document that cannot be read."""

    reason: str
    column: int | None = None


Found = BaseException | Printed | Damaged


def may_hold_a_failure(text: str) -> bool:
    return FORMAT in text or "File \\" in text or "suppress_context" in text or "Traceback" in text


def failures_in(text: str, encodings: int = 0) -> Iterator[tuple[int, Found]]:
    """Each failure in text that holds JSON somewhere, with the offset of its record."""
    position = done = failed = 0
    while match := _START.search(text, position):
        start, position = match.start(), match.start() + 1
        if (
            failed >= MAX_FAILED_TRIES
            and text[start] == "{"
            and not _OURS.match(text, match.end() - 1)
        ):
            continue
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (RecursionError, ValueError):
            failed += 1
            if failed >= 10 * MAX_FAILED_TRIES:
                break
            continue
        found = [each for each, _ in _in_value(value, encodings)]
        if found:
            yield from _damage(text, done, start)
            is_valid = text.isascii() or not SURROGATE.search(text, start, end)
            for each in found:
                is_document = isinstance(each, BaseException)
                yield start, Damaged("not valid UTF-8") if is_document and not is_valid else each
            done = end
        if found or isinstance(value, dict):  # A quote in a log's prefix may open no string.
            position = end
    yield from _damage(text, done, len(text))


def _damage(text: str, start: int, end: int) -> Iterator[tuple[int, Damaged]]:
    """The remains of a document, in a stretch that gave no failure."""
    if (ours := _OURS.search(text, start, end)) is None:
        return
    opening = max(text.rfind("{", start, ours.start()), start)
    try:
        _DECODER.raw_decode(text, opening)
    except json.JSONDecodeError as error:
        place = min(error.pos, len(text.rstrip()))
        column = place - text.rfind("\n", 0, place)
        yield place, Damaged(f"not JSON: {error.msg.removesuffix(' at')}", column)
    except (RecursionError, ValueError) as error:
        yield opening, Damaged(f"cannot be read: {Caught(error).reason}")
    else:
        yield opening, Damaged("only a part of a document is here")


def _in_value(root: object, encodings: int) -> list[tuple[Found, bool]]:
    """Each failure, and whether it is an item of a list and so a record of its own."""
    found = attempt(_search, root, encodings)
    return [] if isinstance(found, Caught) else found


def _search(value: Any, encodings: int) -> list[tuple[Found, bool]]:
    if type(value) is list and value and all(type(item) is str for item in value):
        # What ``format_exception`` returns, or its lines.
        value = "".join(item if item.endswith("\n") else item + "\n" for item in value)
    if type(value) is str:
        return [(each, False) for each in _in_string(value, encodings + 1)]
    if type(value) is list:
        return [(each, True) for item in value for each, _ in _search(item, encodings)]
    if type(value) is not dict:
        return []
    if value.get("format") == FORMAT:
        return [(_read(value), False)]
    return _once_each([(item, _search(item, encodings)) for item in value.values()])


def _once_each(fields: list[tuple[object, list[tuple[Found, bool]]]]) -> list[tuple[Found, bool]]:
    """A record that holds a document, and the same failure as text, counts once."""
    found = [pair for _, pairs in fields for pair in pairs]
    documents = [each for each, listed in found if isinstance(each, BaseException) and not listed]
    if len(documents) != 1:
        return found
    message = (message_of(documents[0]) or "").partition("\n")[0]
    repeats = {
        id(each)
        for item, pairs in fields
        for each, listed in pairs
        if isinstance(each, Printed) and not listed
        if type(item) is not dict or each.text[:1] == [message or None]
    }
    return [(each, listed or bool(repeats)) for each, listed in found if id(each) not in repeats]


def _in_string(text: str, encodings: int) -> Iterator[Found]:
    if encodings > MAX_ENCODINGS or not (may_hold_a_failure(text) or '  File "' in text):
        return
    found = [each for _, each in failures_in(text, encodings)] if '"' in text else []
    yield from found
    if "\n" in text and not any(isinstance(each, BaseException) for each in found):
        yield from filter(None, (parse(block.lines) for block in sorted(blocks_in(lines_of(text)))))


def _read(document: Any) -> BaseException | Damaged:
    attempt(_keep_names_on_one_line, document)  # ``from_dict`` reports a wrong shape.
    try:
        return from_dict(document)
    except DecodeError as error:
        return Damaged(str(error))


def _keep_names_on_one_line(document: Any) -> None:
    """A newline in a name could forge a line of the traceback."""
    for record in document["exceptions"]:
        for entry in (record, *record["frames"]):
            for key in _ONE_LINE_FIELDS:
                if isinstance(entry.get(key), str):
                    entry[key] = entry[key].replace("\n", "\\n")
