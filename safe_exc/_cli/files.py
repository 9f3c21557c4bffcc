"""Open a log or a JSON file as text, however it was saved."""

import codecs
import contextlib
import gzip
import io
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from .._pickle.message import is_dumps_data
from .._util.errors import DecodeError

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
        self._file, self._name, self._done = file, name, 0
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
            sys.stderr.write(f"\r\x1b[K{self._name[-50:]}: {self._done / 1e6:,.0f} MB{share}\r")
            sys.stderr.flush()
        return count

    def close(self) -> None:
        if not self.closed:
            sys.stderr.write("\r\x1b[K")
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
