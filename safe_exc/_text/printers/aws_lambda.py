"""AWS Lambda. Its log has the exception's own line first, and its reply is JSON.

[ERROR] KeyError: 'sku'
Traceback (most recent call last):
  File "/var/task/shop.py", line 4, in handler
"""

from collections.abc import Iterator, Sequence
from typing import Any

from ..._model.fingerprint import UNKNOWN
from ..._util.lazy import lazy_pattern
from ..grammar import parse
from ..patterns import EXCEPTION, HEADER, is_header, is_log_record, names_an_exception
from ..prefixes import MAX_PREFIX
from ..printed import Printed
from . import unindented
from .printer import Printer, frame, own_lines, under

# ``logging`` can be set up to print the mark too, but seldom before a class's name and a colon.
_OWN_LINE = lazy_pattern(r"\[ERROR\] ((?:\w{1,99}\.){0,9}[A-Z]\w{1,99}(?::(?: .*)?)?)$")
# Many a service has the first two. A reply with no stack is Lambda's if it has no field but these,
# or is about the runtime itself, for which older ones give no class.
_FIELDS = {"errorType", "errorMessage", "stackTrace", "requestId", "timestamp", "level"}
_FROM_THE_RUNTIME = lazy_pattern(
    r"^(?:Runtime|Sandbox)\.|Task timed out after|Unable to import module|Process exited before"
)
_OTHER_STACKS = {"stack", "trace"}  # Of a function in another language.


def _own_lines(above: list[str]) -> list[str]:
    lines: list[str] = []
    for line in reversed(above):
        if (own := _OWN_LINE.search(line)) and (":" in own[1] or names_an_exception(own[1])):
            return [own[1], *reversed(lines)]
        if is_header(line) or is_log_record(line):
            break
        lines.append(line)
    return []


def _start(above: Sequence[str], line: str) -> int:
    prefix = line.removesuffix(HEADER)
    is_near = prefix != line and len(prefix) < MAX_PREFIX and any("[ERROR] " in x for x in above)
    return len(prefix) if is_near and _own_lines(under(prefix, above)) else -1


def _holds(lines: list[str], line: str) -> bool:
    """The line after the frames is taken too if it is an exception's, to see that it is there."""
    if len(lines) > 1 and unindented.is_own_line(lines[-1]):
        return False
    is_frame = line.startswith((" ", 'File "'))
    return is_frame or lines[-1].startswith('File "') or unindented.is_own_line(line)


def _translate(above: list[str], lines: list[str]) -> Iterator[str]:
    if not unindented.is_own_line(lines[-1]):
        is_flat = any(line.startswith("File") for line in lines)
        yield HEADER
        yield from unindented.indent(lines[1:]) if is_flat else lines[1:]
        yield from _own_lines(above)


def reply(record: dict[str, Any]) -> Printed | None:
    name, message, stack = map(record.get, ("errorType", "errorMessage", "stackTrace"))
    if stack is None and type(message) is str and not {*record} & _OTHER_STACKS:
        is_runtimes = _FROM_THE_RUNTIME.search(f"{name} {message}")
        if is_runtimes or (name and {*record} <= _FIELDS):
            stack, name = [], name or UNKNOWN
    if not (type(name) is str and type(stack) is list and EXCEPTION.fullmatch(name)):
        return None
    lines = [HEADER]
    for entry in stack:
        if type(entry) is list and len(entry) == 4:  # Before Python 3.7.
            lines += frame(*(str(part or "") for part in entry))
        elif type(entry) is str and entry.lstrip().startswith('File "'):
            lines += f"  {entry.strip()}".split("\n")
        else:
            return None  # The function is in another language.
    return parse([*lines, *own_lines(name, str(message or ""))])


LOG = Printer((HEADER,), _start, _holds, _translate, is_whole=True)
