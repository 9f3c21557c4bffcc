"""Open ``pdb`` on a stored failure."""

import os
import pdb
import sys
from collections import deque
from itertools import islice

from .._pickle.message import is_dumps_data, loads
from .._util.errors import DecodeError
from .failures import Failures, one_line, open_bytes
from .show import format_failure
from .summary import source_of


def _load_trusted(name: str) -> BaseException | None:
    with open_bytes(name) as file:
        return loads(file.read()) if is_dumps_data(file.peek(32)) else None


def _refuse(name: str, problem: str) -> int:
    print(one_line(f"safe_exc debug: {name}: {problem}"), file=sys.stderr)
    return 1


def debug(name: str, number: int | None, bug: str | None, *, trusted: bool) -> int:
    if name == "-":
        return _refuse(name, "pdb reads its commands from standard input, so give a file")
    try:
        is_one_file = os.path.exists(name) and not os.path.isdir(name)
        exc = _load_trusted(name) if trusted and is_one_file else None
    except (OSError, EOFError, DecodeError) as error:
        return _refuse(name, getattr(error, "strerror", None) or str(error))
    if exc is None:
        failures = Failures("debug", [name])
        wanted = (f for f in failures if bug is None or source_of(f).fingerprint.startswith(bug))
        whole = (each for each in map(failures.exception_in, wanted) if each is not None)
        if not (found := deque(enumerate(islice(whole, number), 1), maxlen=1)):
            which = "" if bug is None else f" with the fingerprint {bug}"
            return failures.status or _refuse(name, f"it has no whole failure{which}")
        count, exc = found[0]
        if number not in (None, count):
            return _refuse(name, f"there is no failure {number}: the last is number {count}")
    sys.stdout.write(format_failure(exc))
    if exc.__traceback__ is None:
        return _refuse(name, "this failure has no frames")
    # From 3.13, pdb's ``exceptions`` command moves along the chain.
    pdb.post_mortem(exc if sys.version_info >= (3, 13) else exc.__traceback__)  # type: ignore[arg-type,unused-ignore]
    return 0
