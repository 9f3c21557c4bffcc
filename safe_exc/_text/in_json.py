"""Find the failures inside JSON: documents at any depth, tools' records, and text in strings.

Python's literals are read in the same way, once they have been spelt as JSON.
"""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._json.checks import FORMAT, SURROGATE
from .._json.line import MARK
from .._log.logged import FORMAT as LOG_FORMAT
from .._log.logged import Logged, logged_in, problem_in
from .._util.attempt import Caught, or_else
from .._util.lazy import lazy_pattern
from .._util.text import message_of
from .patterns import HEADER, is_escaped
from .printed import Printed, unescaped
from .printers import RECORDS, structlog

# Each try that fails can cost as much as reading the text again.
MAX_FAILED_TRIES = 100
MAX_ENCODINGS = 5
_START = re.compile(r'\{\s*"|\[(?="|\{"exc_type")|(?<!\\)"')
_OURS = re.compile(r'"format\\*"\s*:\s*\\*"safe_exc|"suppress_context\\*"\s*:')
# A string or a constant in a ``repr()``. An apostrophe in a word neither opens nor closes one.
_LITERAL = lazy_pattern(
    r"""(?<![\w\\])[bu]?(?:'([^'\\\n]*(?:\\.[^'\\\n]*)*)'"""
    r"""|"([^"\\\n]*(?:\\.[^"\\\n]*)*)")(?!\w)"""
    r"|\b(None|True|False)\b"
)
_NOT_IN_JSON = lazy_pattern(r"(?<!\\)(?:\\\\)*\\[xU']")
_CONSTANTS = {"None": "null", "True": "true", "False": "false"}
_DECODER = json.JSONDecoder()


class Damaged(NamedTuple):
    """A document that cannot be read."""

    reason: str
    column: int | None = None


Found = BaseException | Printed | Logged | Damaged


def may_hold_a_failure(text: str) -> bool:
    is_printed = "Trace" in text or ", line " in text or "E   " in text or "recent call" in text
    is_record = "errorMessage" in text or "exc_type" in text
    return is_printed or is_record or FORMAT in text or "suppress_context" in text


def _as_json(text: str) -> str:
    """Spell Python's literals as JSON, or quote a string that was pasted without its quotes."""
    before, header, rest = text.partition(f"{HEADER}\\")
    if header and "'" not in before and '"' not in before:
        return json.dumps(unescaped(header + rest))
    return _LITERAL.sub(_json_of, text) if "'" in text or "\\x" in text else text


def _json_of(literal: re.Match[str]) -> str:
    single, double, constant = literal.groups()
    if double is not None and not _NOT_IN_JSON.search(double):
        return literal[0]
    return _CONSTANTS.get(constant) or json.dumps(unescaped(single or double or ""))


class JsonSearch(NamedTuple):
    # The failures that are printed in a string.
    in_text: Callable[[str], list[Printed]]
    # With None, our own documents are passed over.
    read_document: Callable[[Any], BaseException | Damaged] | None

    def failures_in(self, text: str, encodings: int = 0) -> list[tuple[int, Found]]:
        """Each failure in text that holds JSON somewhere, with the offset of its record."""
        is_ours = f'"{FORMAT}"' in text and not is_escaped(text)  # Then it is JSON already.
        if not is_ours and (spelt := _as_json(text)) != text:
            found = [(0, each) for _, each in self._in_json(spelt, encodings)]
            if found and not any(isinstance(each, Damaged) for _, each in found):
                return found
        return list(self._in_json(text, encodings))

    def _in_json(self, text: str, encodings: int) -> Iterator[tuple[int, Found]]:
        position = done = failed = 0
        while match := _START.search(text, position):
            start, position = match.start(), match.start() + 1
            is_choosy = failed >= MAX_FAILED_TRIES
            if is_choosy and text[start] != '"' and not _OURS.match(text, match.end() - 1):
                continue
            try:
                value, end = _DECODER.raw_decode(text, start)
            except (RecursionError, ValueError):
                failed += 1
                if failed >= 10 * MAX_FAILED_TRIES:
                    break
                continue
            found = [each for each, _ in or_else([], self._search, value, encodings)]
            if found:
                yield from _damage(text, done, start)
                is_valid = text.isascii() or not SURROGATE.search(text, start, end)
                for each in found:
                    is_spoilt = isinstance(each, BaseException) and not is_valid
                    yield start, Damaged("not valid UTF-8") if is_spoilt else each
                done = end
            if found or not isinstance(value, str):  # A quote in a log's prefix may open no string.
                position = end
        yield from _damage(text, done, len(text))

    def _search(self, value: Any, encodings: int) -> list[tuple[Found, bool]]:
        """Each failure, and whether it is an item of a list and so a record of its own."""
        if type(value) is list and value and all(type(item) is str for item in value):
            # What ``format_exception`` returns, or its lines.
            value = "".join(item if item.endswith("\n") else item + "\n" for item in value)
        if type(value) is str:
            return [(each, False) for each in self._in_string(value, encodings + 1)]
        if structlog.is_chain(value):
            return [(structlog.chain(value), False)]
        if type(value) is list:
            return [(each, True) for item in value for each, _ in self._search(item, encodings)]
        if type(value) is not dict:
            return []
        if value.get("format") == FORMAT:
            return [(self.read_document(value), False)] if self.read_document else []
        if value.get("format") == LOG_FORMAT:
            return [(each, False) for each in self._in_a_record(value)]
        if record := next(filter(None, (read(value) for read in RECORDS)), None):
            found = self.in_text(record) if isinstance(record, str) else [record]
            return [(each, False) for each in found]
        return _once_each([(item, self._search(item, encodings)) for item in value.values()])

    def _in_a_record(self, fields: dict[str, Any]) -> list[Found]:
        """Read a line of the log of failures. One whose failure is damaged still counts."""
        if self.read_document is None:
            return []
        if (problem := problem_in(fields)) is not None:
            return [Damaged(problem)]
        failure = self.read_document(fields["failure"]) if "failure" in fields else None
        if isinstance(failure, Damaged):
            return [failure, logged_in(fields, None)]
        return [logged_in(fields, failure)]

    def _in_string(self, text: str, encodings: int) -> Iterator[Found]:
        if encodings > MAX_ENCODINGS or not may_hold_a_failure(text):
            return
        is_nested = '"' in text or "\\" in text
        found = [each for _, each in self.failures_in(text, encodings)] if is_nested else []
        if MARK in text or not any(isinstance(each, BaseException) for each in found):
            is_text = "\n" in text or "\r" in text or (HEADER in text and not found)
            printed = self.in_text(text) if is_text else []
            found = [*printed] if printed and MARK in text else [*found, *printed]
        yield from found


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
