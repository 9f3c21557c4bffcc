"""The output of a cell that failed, in a saved notebook."""

from typing import Any

from .printer import own_lines


def error_output(record: dict[str, Any]) -> str | None:
    """Its ``evalue`` is left out unless there is nothing else: the traceback ends with it."""
    name, message, parts = map(record.get, ("ename", "evalue", "traceback"))
    if not (type(name) is str and type(message) is str and type(parts) is list):
        return None
    return "\n".join(map(str, parts or own_lines(name, message)))
