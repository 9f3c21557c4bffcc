"""Print stored JSON failures as tracebacks."""

import codecs
import json
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._json.read import from_dict
from .._util.attempt import Caught, attempt
from .._util.errors import DecodeError

# All but newline and tab, and the marks that reorder text or break lines.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")
# Files joined with ``cat`` have a BOM in the middle, and DOS tools end one with Ctrl-Z.
_GAP = re.compile(r"[\s\ufeff\x1a]*")
_ONE_LINE_FIELDS = ("class", "name", "module", "file", "function")


def _escape(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = codecs.decode(data[: error.start], encoding, "replace").count("\n") + 1
        name = encoding.upper().removesuffix("-SIG")
        raise DecodeError(f"line {line}: the file is not valid {name}; save it as UTF-8") from None


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value with its first line, however the values are laid out."""
    decoder, end, line, counted = json.JSONDecoder(), 0, 1, 0
    while (start := _GAP.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            raise DecodeError(f"{place}: not JSON: {error.msg.removesuffix(' at')}") from None
        except (RecursionError, ValueError) as error:
            raise DecodeError(f"line {line}: cannot be read: {Caught(error).reason}") from None
        for document in value if isinstance(value, list) and value else [value]:
            yield line, document


def _keep_names_on_one_line(document: Any) -> None:
    """A newline in a name could forge a line of the traceback."""
    for record in document["exceptions"]:
        for entry in (record, *record["frames"]):
            for key in _ONE_LINE_FIELDS:
                if isinstance(entry.get(key), str):
                    entry[key] = entry[key].replace("\n", "\\n")


def _format(line: int, document: Any) -> str:
    attempt(_keep_names_on_one_line, document)  # ``from_dict`` reports a wrong shape.
    try:
        exc = from_dict(document)
    except DecodeError as error:
        raise DecodeError(f"line {line}: {error}") from None
    lines = attempt(lambda: traceback.format_exception(exc))
    if isinstance(lines, Caught):
        raise DecodeError(f"line {line}: Python cannot print this failure: {lines.reason}")
    return _escape("".join(lines))


def show(name: str) -> int:
    count = 0
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        for count, (line, document) in enumerate(_documents(_decode(data)), 1):
            sys.stdout.write(("\n" if count > 1 else "") + _format(line, document))
    except BrokenPipeError:
        raise
    except OSError as error:
        problem = error.strerror or str(error)
    except DecodeError as error:
        problem = str(error)
    else:
        if count:
            return 0
        problem = "it is empty"
    sys.stdout.flush()
    shown = "standard input" if name == "-" else name
    print(_escape(f"safe_exc show: {shown}: {problem}").replace("\n", "\\n"), file=sys.stderr)
    return 1
