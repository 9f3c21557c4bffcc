"""What a stored pickle holds. Every number and every position here is fixed for good.

A pickle of ours is made of steps. A step is a call to our loader with a row, which is a plain
tuple: one of the numbers below, and then the items that the number calls for. A row that a receiver
without safe_exc must be able to use has more items at its end, which our loader ignores.

The classes here name the items. No pickle holds one of them, since the receiver may not have it:
``(EXCEPTION, *row)`` makes a row plain as it is written, and `named` names it again as it is read.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .._model.record import Group, Recipe, Sender, State, Subject
from .._traceback.packing import Packed

VERSION = 2
# The protocol of the pickles that we write ourselves.
PROTOCOL = 5

EXCEPTION = 0  # An `ExceptionRow`.
REFERENCE = 1  # A `ReferenceRow`.
SINGLETON = 2  # An `ExceptionRow` whose recipe finds an instance that exists already.
CHAIN = 3  # A `ChainRow`.
TRACEBACK = 4  # Packed frames.
SEALED = 5  # A message's pieces as bytes, and its `Notes`.
PLACEHOLDER = 6  # A `PlaceholderRow`.
GLOBAL = 7  # A module and a name in it, which may be missing.
CLASS = 8  # The packed name of an exception class.
CONSTRUCT = 9  # For an object that lost a part: its type's name, a function and its arguments.
FINISH = 10  # Then its type's name again, the rest of its reduction, and the object.
PARCEL = 11  # A `ParcelRow`.
IGNORE = 12  # Anything. Only a receiver without us acts on it.

Row = tuple[Any, ...]
# The receiver's exceptions, by key. It is written empty. Every row of a pickle holds the same one,
# so pickle's memo gives the steps one dict to share as they load, with no state of ours.
Table = dict[Any, Any]
# A key, those of its cause and context, and whether it suppresses the context.
Link = tuple[int, int | None, int | None, bool]
# By memo index: the type's name of a value that might fail to load, and its repr or None.
Labels = Mapping[int, tuple[str, str | None]]

_Named = TypeVar("_Named")
# Unlike a named tuple's own constructor, this keeps any further items.
named: Callable[[type[_Named], Iterable[Any]], _Named] = tuple.__new__  # type: ignore[assignment]


class ExceptionRow(NamedTuple):
    """A record. The fields without a comment are as in `Record`."""

    table: Table
    # The record's index, which is its key in the table.
    key: int
    # The class's packed name, and the class too where the pickler sends it whole.
    name: str
    by_value: object = None
    group: Group | None = None
    # A list of keys in a plain row. In a step, a pair of lists: groups that must load first, and
    # then the members themselves.
    members: Any = None
    # With None for its function, where that is the class.
    recipe: Recipe | None = None
    args: tuple[Any, ...] = ()
    fields: dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None
    state: State | None = None
    message: str | None = None
    lost: tuple[str, ...] = ()
    frames: Packed | None = None
    origin: Sender | None = None
    subject: Subject | None = None


class ReferenceRow(NamedTuple):
    """An empty instance, for a value that points back at it. Its `ExceptionRow` fills it later."""

    table: Table
    key: int
    name: str
    by_value: object
    group: Group | None
    members: Any
    recipe: Recipe | None
    freeze: bool


class BareEnd(NamedTuple):
    """What ends either of those two rows for a receiver without us: the bare pickle's reduction."""

    # None where it is the class, which the program then names.
    func: Any
    args: tuple[Any, ...]
    state: Any
    # The message of the ``Exception`` that this receiver gets if the call fails.
    description: str


class ChainRow(NamedTuple):
    """The causes and contexts that a pickler did not meet by itself, and the links to them."""

    table: Table
    rows: Sequence[Row]
    links: Sequence[Link] = ()
    # For those that are more than plain data: a `SealedChain`.
    sealed: Row | None = None


class SealedChain(NamedTuple):
    """Inner pickles within someone else's, for causes whose values might fail to load."""

    # The unpickler's memo. It is written empty, and later steps look values up in it.
    memo: dict[int, Any]
    # The objects that the outer pickle holds. The inner ones refer to them by persistent id.
    outside: tuple[object, ...]
    payload: bytes
    pickles: int


class Piece(NamedTuple):
    """One inner pickle of a whole message. They share one memo, and the root has the key 0."""

    steps: Sequence[object]
    links: Sequence[Link]
    table: Table
    # Records of plain data, which need no step.
    rows: Sequence[Row] = ()
    # If the root is one of those: the args and state from which a receiver without us builds it.
    bare_root: tuple[Any, Any] | None = None


class Notes(NamedTuple):
    """What the reader of a whole message must know before it loads the pieces."""

    pickles: int
    labels: Labels
    has_finalizers: bool


class ParcelRow(NamedTuple):
    """A whole message inside an engine's pickle."""

    payload: bytes
    notes: Row
    # The module and name of a function that we call with the exception and `extra`.
    on_arrival: tuple[str, str] | None = None
    # A receiver without us gets ``otherwise(exc, *extra)``, if this is not None.
    otherwise: Any = None
    extra: tuple[Any, ...] = ()
    # The line of the ``<worker>`` frame. An earlier release's row has its description here.
    worker_line: str | None = None
    # It is for a receiver without us, which takes the row's last item.
    description: str = ""


class PlaceholderRow(NamedTuple):
    type_name: str
    value_repr: str | None
    reason: str
    # What ``dir()`` gives, joined by NULs.
    names: Any
    attributes: dict[str, Any] | None


def position(kind: Any, field: str) -> int:
    """Return where a field of one of these classes is, for code that cannot use its name."""
    return int(kind._fields.index(field))
