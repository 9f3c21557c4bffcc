"""Count the failures in files by fingerprint."""

import dataclasses
import json
import sys
from collections import deque

from .._model.origin import first_sender
from .._text.ending import message_length
from .._text.fingerprint import class_name, fingerprint, fingerprint_of_printed, printed_class_name
from .._text.printed import Printed
from .._text.read import origin_of
from .._traceback.sites import site_of, walk
from .._util.attempt import shorten
from .._util.text import message_of
from .failures import Failures, one_line

MAX_HOSTS = 1000
HOSTS_IN_A_ROW = 3
MAX_MESSAGE = 1000
MAX_CELL = 60


@dataclasses.dataclass(slots=True)
class _Row:
    name: str
    place: str | None
    message: str
    count: int = 0
    hosts: set[str] = dataclasses.field(default_factory=set)


def _row_for(found: BaseException | Printed) -> _Row:
    if isinstance(found, Printed):
        lines = found.lines()[: message_length(found)]
        name, message = printed_class_name(found), "\n".join(lines)
        places = [(frame.file, frame.line, frame.function) for frame in found.frames[-1:]]
    else:
        name, message = class_name(found), message_of(found) or ""
        sites = map(site_of, deque(walk(found.__traceback__), maxlen=1))
        places = [(site.filename, site.lineno, site.name) for site in sites]
    place = next((f"{file}:{line} in {function}" for file, line, function in places), None)
    return _Row(name, place, shorten(message, MAX_MESSAGE))


def _host_of(found: BaseException | Printed) -> str | None:
    if isinstance(found, Printed):
        return (origin_of(found) or {}).get("host")
    sender = first_sender(found)
    return str(sender[0]) if sender else None


def summarise(names: list[str], *, as_json: bool) -> int:
    failures = Failures("show", names, progress=sys.stderr.isatty())
    rows: dict[str, _Row] = {}
    for found in failures:
        key = fingerprint_of_printed(found) if isinstance(found, Printed) else fingerprint(found)
        row = rows.get(key) or rows.setdefault(key, _row_for(found))
        row.count += 1
        if len(row.hosts) < MAX_HOSTS and (host := _host_of(found)):
            row.hosts.add(host)
    ordered = sorted(rows.items(), key=lambda item: -item[1].count)
    if as_json:
        print(json.dumps([_as_data(key, row) for key, row in ordered], indent=2))
    elif ordered:
        _print_table([_HEADINGS, *(_cells(key, row) for key, row in ordered)])
    return failures.status


def _as_data(key: str, row: _Row) -> dict[str, object]:
    return {
        "count": row.count,
        "class": row.name,
        "place": row.place,
        "message": row.message,
        "hosts": sorted(row.hosts),
        "fingerprint": key,
    }


_HEADINGS = ["count", "class", "place", "message", "hosts", "fingerprint"]


def _cells(key: str, row: _Row) -> list[str]:
    hosts = sorted(row.hosts)
    more = [f"+{len(hosts) - HOSTS_IN_A_ROW}"] if len(hosts) > HOSTS_IN_A_ROW else []
    place = (row.place or "").replace("\\", "/").rpartition("/")[2]
    message = shorten(row.message.strip().partition("\n")[0], MAX_CELL)
    cells = str(row.count), row.name, place, message, ",".join(hosts[:HOSTS_IN_A_ROW] + more), key
    return [one_line(cell) or "-" for cell in cells]


def _print_table(table: list[list[str]]) -> None:
    widths = [min(max(map(len, column)), MAX_CELL) for column in zip(*table, strict=True)]
    for count, *rest in table:
        cells = count.rjust(widths[0]), *map(str.ljust, rest, widths[1:])
        print("  ".join(cells).rstrip())
