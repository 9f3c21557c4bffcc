"""One exception as data. Every way of sending or copying an exception passes through this."""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

from .._traceback.stack import Stack
from .native import ATOMS, CONTAINERS

MAX_PLAIN_ITEMS = 200

# A group's message, and which of ``args`` is the sequence of members. That one is left empty.
Group = tuple[str, int | None]
# What a class's own reducer calls, and with what.
Recipe = tuple[Any, tuple[Any, ...]]
# The rest of a reduction: state, list items, dict items and state setter.
State = tuple[Any, Any, Any, Any]
Labels = Mapping[str, str | int | float | bool]
# The host and pid of the first sender, and then its labels if it has any.
Sender = tuple[Any, ...]
# What is left of ``AttributeError.obj``: its type's name, and its ``dir()`` joined by NULs.
Subject = tuple[str, str]


@dataclasses.dataclass(slots=True, eq=False)
class Record:
    cls: type[BaseException]
    args: tuple[Any, ...] = ()
    # What is kept outside ``__dict__``: C-level fields such as ``errno``, and slots.
    fields: dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None
    group: Group | None = None
    recipe: Recipe | None = None
    # Not None when the class chose what travels.
    state: State | None = None
    # ``str(exc)``, where the receiver may be unable to work it out.
    message: str | None = None
    # Names of the parts that were replaced or left out.
    lost: tuple[str, ...] = ()
    # A copy that stays in this process keeps the live traceback.
    frames: Stack | TracebackType | None = None
    origin: Sender | None = None
    subject: Subject | None = None

    # Links are indexes into the list of records, so nothing recurses on the length of a chain.
    cause: int | None = None
    context: int | None = None
    suppress: bool = False
    members: Sequence[int] = ()

    # The recipe finds an existing instance. The rest serves a receiver that finds nothing.
    singleton: bool = False
    # Whether to build a subclass that shows `message`. With None, `restore` tries the real class.
    freeze: bool | None = None
    # The live exception, on the side that captured it. If its reducer keeps something back, this
    # is a copy without that.
    source: Any = None

    def copy(self) -> "Record":
        return Record(*_every_field(self))

    def values(self) -> tuple[Any, ...]:
        """Return the values of its args, fields and attributes."""
        return (*self.args, *(self.fields or {}).values(), *(self.attributes or {}).values())

    def replace_values(self, replace: Callable[[Any], Any]) -> None:
        self.args = tuple(map(replace, self.args))
        self.fields = self.fields and {k: replace(v) for k, v in self.fields.items()}
        self.attributes = self.attributes and {k: replace(v) for k, v in self.attributes.items()}


_every_field = operator.attrgetter(*(field.name for field in dataclasses.fields(Record)))


def add_note(record: Record, note: str) -> None:
    """Add a note, in a new list, since the record shares its values with the live exception."""
    notes = (record.attributes or {}).get("__notes__", [])
    notes = list(notes) if type(notes) in (list, tuple) else [notes]
    record.attributes = {**(record.attributes or {}), "__notes__": [*notes, note]}


def is_plain(values: list[Any]) -> bool:
    """Whether these are a little builtin data, which needs no trial. Uses the list up."""
    for value in values:
        kind = type(value)
        if kind not in ATOMS:
            if kind not in CONTAINERS or len(values) + len(value) > MAX_PLAIN_ITEMS:
                return False
            values += value
            if kind is dict:
                values += value.values()
    return True


def has_plain_values(record: Record) -> bool:
    values = [*record.args, record.fields, record.attributes, record.state]
    if record.recipe is not None:
        func, args = record.recipe
        values += args if func is record.cls else (func,)
    return is_plain(values)
