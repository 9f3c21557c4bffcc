"""Read a line of the log back."""

from typing import Any, NamedTuple

FORMAT, VERSION = "safe_exc.log", 1


class Logged(NamedTuple):
    """A whole record, or a count of failures that have none."""

    fingerprint: str
    name: str
    host: str | None
    task: str | None
    times: int
    first: str
    last: str
    failure: BaseException | None


_TYPES = {
    **dict.fromkeys(("fingerprint", "class", "time"), (str,)),
    **dict.fromkeys(("host", "task", "since"), (str, type(None))),
    "count": (int,),
}


def problem_in(fields: dict[str, Any]) -> str | None:
    if fields.get("version") != VERSION:
        return f"this release reads version {VERSION} of the log, not {fields.get('version')!r:.20}"
    wrong = [name for name, types in _TYPES.items() if type(fields.get(name)) not in types]
    wrong += ["count"] if not wrong and fields["count"] < 1 else []
    return f'this record has a bad "{wrong[0]}", or none' if wrong else None


def logged_in(fields: dict[str, Any], failure: BaseException | None) -> Logged:
    names = (fields.get(name) for name in ("fingerprint", "class", "host", "task", "count"))
    return Logged._make([*names, fields.get("since") or fields["time"], fields["time"], failure])
