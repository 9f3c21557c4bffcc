"""Open some files, give each failure in them, and say what could not be read."""

import codecs
import contextlib
import glob
import gzip
import io
import itertools
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Iterator
from typing import Any
from unicodedata import east_asian_width

from .._json.read import exception_from
from .._json.trust import Trust
from .._log.logged import Logged
from .._model.classes import LoadedClasses
from .._pickle.message import is_dumps_data
from .._text.grammar import CUT_SHORT
from .._text.in_json import Damaged
from .._text.log import Log, json_search
from .._text.mixed import MIXED
from .._text.prefixes import MAX_OPEN, MAX_SHAPES
from .._text.printed import Printed
from .._text.read import rebuild
from .._text.unread import Places
from .._util.attempt import attempt, or_else
from .._util.errors import DecodeError
from .output import is_closed_pipe

MAX_MESSAGE_LINES = 10_000
_ONE_LINE_FIELDS = ("class", "name", "module", "file", "function")
# All but newline and tab, and the marks that reorder text or break lines.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")

Failure = BaseException | Printed | Logged


def escape(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return escape(text).replace("\n", "\\n")


class Failures:
    """Iterating gives each failure in the files. What is wrong goes to standard error."""

    def __init__(self, command: str, names: list[str], *, progress: bool = False) -> None:
        self._command, self._names, self._progress = command, names, progress
        self._name, self._line = "", 0
        self._count = self.status = 0
        # Of the file that is being read: whether it has any text, and its first bad line.
        self._is_blank, self._undecodable = True, 0
        self._log = Log(())
        self._empty_folders: list[str] = []
        self._classes = LoadedClasses()

    def complain(self, problem: str, place: str | None = None) -> None:
        """By default about the failure that was given last."""
        self.status = 1
        self._say(f"line {self._line}: {problem}" if place is None else place + problem)

    def _say(self, text: str) -> None:
        sys.stdout.flush()
        name = "standard input" if self._name == "-" else self._name
        print(one_line(f"safe_exc {self._command}: {name}: {text}"), file=sys.stderr)

    def __iter__(self) -> Iterator[Failure]:
        without_any = []
        for name in self._files():
            self._name, self._is_blank, self._undecodable = name, True, 0
            try:
                with open_bytes(name, progress=self._progress) as file:
                    self._log = Log(self._checked(file), json_search(self._read), MAX_MESSAGE_LINES)
                    yield from self._in_log(self._log)
                    without_any += [] if self._log.unread.lines else [(name, self._why_none())]
            except (OSError, EOFError, zlib.error, DecodeError) as error:
                if is_closed_pipe(error):
                    raise
                self.complain(getattr(error, "strerror", None) or str(error), "")
        without_any += ((name, "this folder has no files") for name in self._empty_folders)
        # Among many logs, most have no failure.
        for name, reason in without_any if not self._count else ():
            self._name = name
            self.complain(reason, "")

    def _files(self) -> Iterator[str]:
        """A folder stands for the files beneath it, with the one that changed last at the end."""

        def refused(error: OSError) -> None:
            self._name = error.filename
            self.complain(str(error.strerror), "")

        for name in itertools.chain.from_iterable(map(self._matching, self._names)):
            if name == "-" or not os.path.isdir(name):
                yield name
                continue
            found = os.walk(name, onerror=refused)
            paths = [os.path.join(folder, each) for folder, _, files in found for each in files]
            if not (paths := [*filter(os.path.isfile, paths)]) and not self.status:
                self._empty_folders.append(name)
            yield from sorted(paths, key=lambda path: (or_else(0, os.path.getmtime, path), path))

    def _matching(self, name: str) -> list[str]:
        """Expand ``*`` and ``?``, since Windows' shells leave that to each program."""
        if not {"*", "?"} & set(name) or os.path.lexists(name):
            return [name]
        if not (found := sorted(glob.glob(name.replace("[", "[[]")))):
            self._name = name
            self.complain("no file matches this pattern", "")
        return found

    def _in_log(self, log: Log) -> Iterator[Failure]:
        in_doubt, cut_short, mixed = Places(), Places(), Places()
        for self._line, found in log:
            self._count += 1
            if isinstance(found, Printed) and found.document is not None:
                if isinstance(whole := self._read(found.document), BaseException):
                    yield whole
                    continue
                self.complain(f"its line of data is damaged: {whole.reason}")
            if isinstance(found, Damaged):
                column = f", column {found.column}" if found.column else ""
                self.complain(found.reason, f"line {self._line}{column}: ")
                continue
            if isinstance(found, Printed):
                gaps = {gap for each in found.chain() for gap in each.gaps}
                doubts = found.is_in_doubt, CUT_SHORT in gaps, MIXED in gaps
                for places in itertools.compress((in_doubt, cut_short, mixed), doubts):
                    places.add(self._line)
            yield found
        if cut_short.count:
            self._say(
                f"{_named(cut_short)}: a traceback here has no end: it was cut short, or its lines "
                "are mixed with another's"
            )
        if mixed.count:
            self.complain(
                "several tracebacks are mixed here, with no prefix to tell them apart, so their "
                "frames are left out, and their count and messages may be wrong",
                f"{_named(mixed)}: ",
            )
        if log.pace.overflow:
            self.complain(
                f"more than {MAX_OPEN:,} tracebacks, or {MAX_SHAPES} shapes of prefix, are mixed "
                "here, so the counts are wrong: split the log by its prefixes",
                f"line {log.pace.overflow}: ",
            )
        if in_doubt.count:
            self._say(
                f"{_named(in_doubt)}: the text does not say whether the lines after this failure's "
                "message are its own, so they are kept apart, as notes"
            )
        if count := log.unread.lines:
            lines = "1 line looks" if count == 1 else f"{count:,} lines look"
            problem = f"{lines} like a traceback, but could not be read"
            self.complain(problem, f"{_named(log.unread.places)}: ")

    def _checked(self, file: Any) -> Iterator[str]:
        try:
            for text in text_in(file):
                self._is_blank = self._is_blank and not text.strip()
                if not (self._count or self._undecodable or text.isascii()):
                    self._find_undecodable(text)
                yield text
        except (OSError, EOFError, zlib.error) as error:
            # A gzip file that is still being written has no end, but what it has so far counts.
            self.complain(f"the rest cannot be read ({error})", "")

    def _find_undecodable(self, text: str) -> None:
        try:
            text.encode()  # Many times as fast as a search for surrogates.
        except UnicodeEncodeError as error:
            self._undecodable = self._log.length + text.count("\n", 0, error.start) + 1

    def _why_none(self) -> str:
        if self._is_blank:
            return "it is empty"
        if self._undecodable:
            return (
                f"no failure was found, and line {self._undecodable}: the file is not valid UTF-8"
            )
        return f"no failure was found from line 1 to line {self._log.length:,}"

    def _read(self, document: Any) -> BaseException | Damaged:
        attempt(_keep_names_on_one_line, document)  # The reader reports a wrong shape.
        try:
            return exception_from(document, Trust(None, self._classes))
        except DecodeError as error:
            return Damaged(str(error))

    def exception_in(self, found: Failure) -> BaseException | None:
        """Return None for a count, or for printed text that makes no exception."""
        try:
            if isinstance(found, Printed):
                return rebuild(found, Trust(None, self._classes))
        except DecodeError as error:
            self.complain(str(error))
            return None
        return found.failure if isinstance(found, Logged) else found


def _named(places: Places) -> str:
    more = places.count - len(places.named)
    return ", ".join(f"line {n}" for n in places.named) + (f" and {more:,} more" if more else "")


def _keep_names_on_one_line(document: Any) -> None:
    """A newline in a name could forge a line of the traceback."""
    for record in document["exceptions"]:
        for entry in (record, *record["frames"]):
            for key in _ONE_LINE_FIELDS:
                if isinstance(entry.get(key), str):
                    entry[key] = entry[key].replace("\n", "\\n")


# OPENING A FILE
#
# Open a log or a JSON file as text, however it was saved.

_CHUNK = 1 << 16
_GZIP = b"\x1f\x8b"
_SECONDS_BETWEEN_UPDATES = 0.2


_PICKLED = (
    "it holds bytes from safe_exc.dumps(). They are a pickle, which can run any code as it loads. "
    "If you trust the file, use safe_exc.loads() or `debug --trusted`"
)


class _Progress(io.RawIOBase):
    """Shows on a terminal how much of a file has been read."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name, self._done, self._columns = file, name, 0, 0
        self._size = os.fstat(file.fileno()).st_size
        self._next = time.monotonic() + _SECONDS_BETWEEN_UPDATES

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._file.readinto(buffer)
        self._done += count
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + _SECONDS_BETWEEN_UPDATES
            share = f" ({self._done / self._size:.0%})" if self._size else ""
            line = f"{self._name[-50:]}: {self._done / 1e6:,.0f} MB{share}"
            self._columns = len(line) + sum(east_asian_width(each) in "WF" for each in line)
            print(line, end="\r", file=sys.stderr, flush=True)
        return count

    def close(self) -> None:
        if self._columns and not self.closed:  # Windows' console would print an escape as text.
            print(" " * self._columns, end="\r", file=sys.stderr, flush=True)
        super().close()


@contextlib.contextmanager
def open_bytes(name: str, *, progress: bool = False) -> Iterator[Any]:
    """`name` is a path, or "-" for standard input."""
    with contextlib.ExitStack() as stack:
        file: Any = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
        if progress:
            file = stack.enter_context(io.BufferedReader(_Progress(file, name), 1 << 20))
        if file.peek(2).startswith(_GZIP):
            file = stack.enter_context(gzip.GzipFile(fileobj=file))
        yield file


def text_in(file: Any) -> Iterator[str]:
    """Each piece comes as soon as it is there, since a pipe may stay open.

    A byte that is not UTF-8 becomes a lone surrogate, since logs hold all sorts of things.
    """
    start = file.peek(32)
    if is_dumps_data(start):
        raise DecodeError(_PICKLED)
    encoding = json.detect_encoding(start[:4])
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    while data := file.read1(_CHUNK):
        yield decoder.decode(data)
    yield decoder.decode(b"", final=True)
