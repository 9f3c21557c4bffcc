"""Count the failures in files, with one row for each bug."""

import dataclasses
import json
import sys
from collections import Counter, deque
from typing import NamedTuple

from .._log.logged import Logged
from .._model.fingerprint import class_name, digest
from .._model.origin import origin, task_in
from .._text.ending import message_length
from .._text.fingerprint import fingerprint, printed_class_name, printed_places
from .._text.printed import Printed
from .._text.read import origin_of
from .._traceback.sites import site_of, walk
from .._traceback.task import after_the_caller, tasks_own
from .._util.attempt import shorten
from .._util.text import message_of
from .failures import Failure, Failures, one_line

# How many hosts or tasks a row keeps, and how many of them its line shows.
MAX_NAMES, NAMES_IN_A_CELL = 1000, 3
MAX_MESSAGE = 1000
MAX_CELL = 60


class Source(NamedTuple):
    """Which bug a failure is, and where it happened."""

    fingerprint: str
    host: str | None
    task: str | None


def source_of(found: Failure) -> Source:
    if isinstance(found, Logged):
        return Source(found.fingerprint, found.host, found.task)
    if isinstance(found, Printed):
        places, worker = printed_places(found), origin_of(found) or {}
        task = task_in(worker.get("labels", {}), after_the_caller(places) or [])
        return Source(
            digest(printed_class_name(found), tasks_own(places)), worker.get("host"), task
        )
    sender = origin(found)
    host, task = (None, None) if sender is None else (str(sender.host), sender.task)
    return Source(fingerprint(found, task_only=True), host, task)


@dataclasses.dataclass(slots=True)
class _Row:
    name: str = ""
    place: str | None = None
    # None until a failure has come that is more than a count.
    message: str | None = None
    # By host: how many the log of failures has, and how many were printed or stored elsewhere.
    logged: Counter[str | None] = dataclasses.field(default_factory=Counter)
    others: Counter[str | None] = dataclasses.field(default_factory=Counter)
    hosts: set[str] = dataclasses.field(default_factory=set)
    tasks: set[str] = dataclasses.field(default_factory=set)
    first: str | None = None
    last: str | None = None

    def count(self) -> int:
        """An engine or a caller may print a failure that is also logged, and it is still one."""
        may_repeat = sum(n for host, n in self.others.items() if not host or host in self.logged)
        return max(self.logged.total(), may_repeat) + self.others.total() - may_repeat

    def add(self, found: Failure, source: Source) -> None:
        for names, name in (self.hosts, source.host), (self.tasks, source.task):
            if name and len(names) < MAX_NAMES:
                names.add(name)
        host = source.host if source.host in self.hosts else None
        if not isinstance(found, Logged):
            self.others[host] += 1
            self._describe(found)
            return
        self.logged[host] += found.times
        self.first = min(self.first or found.first, found.first)
        self.last = max(self.last or found.last, found.last)
        self.name = found.name
        if found.failure is not None:
            self._describe(found.failure)

    def _describe(self, found: BaseException | Printed) -> None:
        if self.message is not None:
            return
        if isinstance(found, Printed):
            lines = found.lines()[: message_length(found)]
            self.name, message = printed_class_name(found), "\n".join(lines)
            places = [(frame.file, frame.line, frame.function) for frame in found.frames[-1:]]
        else:
            self.name, message = class_name(found), message_of(found) or ""
            sites = map(site_of, deque(walk(found.__traceback__), maxlen=1))
            places = [(site.filename, site.lineno, site.name) for site in sites]
        self.place = next((f"{file}:{line} in {function}" for file, line, function in places), None)
        self.message = shorten(message, MAX_MESSAGE)


def summarise(names: list[str], *, as_json: bool) -> int:
    failures = Failures("show", names, progress=sys.stderr.isatty())
    rows: dict[str, _Row] = {}
    for found in failures:
        key = (source := source_of(found)).fingerprint
        (rows.get(key) or rows.setdefault(key, _Row())).add(found, source)
    ordered = sorted(rows.items(), key=lambda item: -item[1].count())
    if as_json:
        print(json.dumps([_as_data(key, row) for key, row in ordered], indent=2))
    elif ordered:
        _print_table([_HEADINGS, *(_cells(key, row) for key, row in ordered)])
    return failures.status


def _as_data(key: str, row: _Row) -> dict[str, object]:
    return {
        "count": row.count(),
        "class": row.name,
        "place": row.place,
        "message": row.message or "",
        "hosts": sorted(row.hosts),
        "tasks": sorted(row.tasks),
        "first": row.first,
        "last": row.last,
        "fingerprint": key,
    }


_HEADINGS = ["count", "class", "place", "message", "hosts", "tasks", "first", "last", "fingerprint"]
_IF_KNOWN = "tasks", "first", "last"


def _cells(key: str, row: _Row) -> list[str]:
    place = (row.place or "").replace("\\", "/").rpartition("/")[2]
    message = shorten((row.message or "").strip().partition("\n")[0], MAX_CELL)
    times = (each and f"{each[:19]}Z" for each in (row.first, row.last))
    cells = str(row.count()), row.name, place, message, _some(row.hosts), _some(row.tasks), *times
    return [one_line(cell or "-") for cell in (*cells, key)]


def _some(names: set[str]) -> str:
    more = len(names) - NAMES_IN_A_CELL
    return ",".join([*sorted(names)[:NAMES_IN_A_CELL], *([f"+{more}"] if more > 0 else [])])


def _print_table(table: list[list[str]]) -> None:
    columns = [c for c in zip(*table, strict=True) if c[0] not in _IF_KNOWN or {*c[1:]} != {"-"}]
    widths = [min(max(map(len, column)), MAX_CELL) for column in columns]
    for count, *rest in zip(*columns, strict=True):
        cells = count.rjust(widths[0]), *map(str.ljust, rest, widths[1:])
        print("  ".join(cells).rstrip())
