"""Undo what a container or syslog did to the lines that a program wrote."""

import json
import re
from typing import NamedTuple

from .._util.attempt import or_else
from .._util.lazy import lazy_pattern
from .patterns import COLOUR, HEADER

# Docker cuts a longer line into records of this many bytes.
_DOCKER_PIECE = 16 * 1024
_DOCKER_KEYS = {"log", "stream", "time", "attrs"}
_CRI = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+Z-]{8,30} (stdout|stderr) ([FP])(?: |$)")
_SYSLOG_ESCAPE = lazy_pattern(r"#0(1[125]|33)")
_SYSLOG_TRACEBACK = lazy_pattern(r"#012(?:[ |]{0,40}File |E   |Exception: |#033)|most recent call")


class _Piece(NamedTuple):
    stream: str
    text: str
    ends_line: bool


class Containers:
    """A container's log has a record for each line of two streams, or several for a long line."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[str]] = {}
        # Other collectors write records like Docker's, but leave the line's end out of them all.
        self._marks_ends = False

    def unwrap(self, record: str) -> tuple[str, str] | None:
        """The stream and the text, or None if the line goes on in a later record."""
        piece = self._docker(record) if record[:2] == '{"' else " std" in record and _cri(record)
        if not piece:
            return "", record
        if not piece.ends_line:
            self._pieces.setdefault(piece.stream, []).append(piece.text)
            return None
        return piece.stream, "".join([*self._pieces.pop(piece.stream, ()), piece.text])

    def unended(self) -> list[tuple[str, str]]:
        rest, self._pieces = self._pieces, {}
        return [(stream, "".join(pieces)) for stream, pieces in rest.items()]

    def is_busy(self) -> bool:
        return bool(self._pieces)

    def _docker(self, record: str) -> _Piece | None:
        fields: dict[str, object] = or_else({}, json.loads, record) if '"log":' in record else {}
        text = fields.get("log")
        if type(text) is not str or not (record.startswith('{"log":') or {*fields} <= _DOCKER_KEYS):
            return None
        has_end = text.endswith("\n")
        self._marks_ends |= has_end
        is_cut = self._marks_ends or len(text.encode(errors="replace")) >= _DOCKER_PIECE
        stream = "stderr" if fields.get("stream") == "stderr" else "stdout"
        return _Piece(stream, text.rstrip("\r\n"), has_end or not is_cut)


def _cri(record: str) -> _Piece | None:
    match = _CRI.match(record)
    return match and _Piece(match[1], record[match.end() :], match[2] == "F")


def printed_lines(text: str) -> list[str]:
    """The lines that were joined into one record, without colour. Nearly always there is one."""
    if "#012" in text and _SYSLOG_TRACEBACK.search(text):
        text = _SYSLOG_ESCAPE.sub(lambda match: chr(int(match[1], 8)), text.rstrip(" "))
    if "\r" in text:  # AWS Lambda ends a traceback's lines so, to keep them in one record.
        text = text.replace("\r\n", "\n")
        text = text.replace("\r", "\n") if f"\r{HEADER}" in text else text
    return (COLOUR.sub("", text) if "\x1b" in text else text).split("\n")
