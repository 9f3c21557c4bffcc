"""How a copy of an exception differs from the original."""

import marshal
from collections.abc import Iterator

from .._model.capture import capture_one
from .._model.layout import read_state
from .._model.placeholder import placeholders_in
from .._model.record import Record
from .._util.attempt import or_else
from .._util.text import name_of, repr_of


def _values(record: Record) -> dict[str, object]:
    values = {f".{k}": v for k, v in {**(record.fields or {}), **(record.attributes or {})}.items()}
    if issubclass(record.cls, AttributeError):
        values.pop(".obj", None)  # Stays behind on purpose.
    return {**{f".args[{n}]": arg for n, arg in enumerate(record.args)}, **values}


def lost_values(exc: BaseException, copy: BaseException) -> Iterator[tuple[str, object, str]]:
    """The path, the original and the reason for each value that `copy` lacks or has changed.

    What the class itself leaves out of its state does not count.
    """
    sent, got = _values(capture_one(exc)), _values(read_state(copy))
    already = {p.type_name for value in sent.values() for p in placeholders_in(value)}
    for path, value in got.items():
        for placeholder in placeholders_in(value):
            if placeholder.type_name not in already:
                yield path, sent.pop(path, value), f"a part stayed behind: {placeholder!r}"
    for path, value in sent.items():
        if path not in got:
            yield path, value, "it is missing after loading"
        elif name_of(type(got[path])) != name_of(type(value)):
            yield path, value, f"{name_of(type(value))} became {name_of(type(got[path]))}"
        elif _differs(value, got[path]):
            yield path, value, f"{repr_of(value)} became {repr_of(got[path])}"


def _differs(value: object, other: object) -> bool:
    """Only builtin data is compared: other objects are often equal only to themselves."""
    if or_else(None, marshal.dumps, value) is None:
        return False
    return not or_else(True, lambda: bool(value == other)) and repr_of(value) != repr_of(other)
