"""Failures with a marker in every place that can hold text. Each place has a marker of its own."""

import collections
import dataclasses
import datetime
import enum
import json
import pathlib
import re
import threading
import types

from helpers import ExceptionGroup, caught
from hypothesis import strategies as st

STEM = "zq" + "7"


def markers_in(data):
    """Only whole ones, since the start of one that was cut could be that of another."""
    return set(re.findall(f"{STEM}[a-z]+0".encode(), data))


def without_markers(text):
    return re.sub(f"{STEM}[a-z]*0?", "[gone]", text)


def mark(place):
    return f"{STEM}{place}0"


@dataclasses.dataclass
class Row:
    value: object


class Opaque:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return f"Opaque({self.value!r})"


class Text(str):
    __slots__ = ()


class Level(enum.Enum):
    HIGH = mark("enum")


class Formats(Exception):
    def __init__(self, *, value):
        self.value = value

    def __str__(self):
        return f"bad {self.value!r}"


class Login(Exception):
    def __init__(self, user, password):
        super().__init__(user, password)
        self.user, self.password = user, password

    def __str__(self):
        return f"{self.user} cannot log in"


class Slotted(Exception):
    __slots__ = ("value",)


class OwnState(Exception):
    def __getstate__(self):
        return [self.value]

    def __setstate__(self, state):
        (self.value,) = state


class Blanks(Exception):
    def __init__(self, user, word):
        super().__init__(f"{user} was refused")
        self.user, self.word = user, word

    def __reduce__(self):
        return Blanks, (self.user, "***")


def _with_value(exc, value):
    exc.value = value
    return exc


def _local_class():
    class Local(Exception):
        detail = mark("body")

    return Local("local")


def _held_traceback():
    def first_try():
        raise KeyError  # zq7held0

    return caught(first_try).__traceback__


def _zoned():
    zone = datetime.timezone(datetime.timedelta(hours=1), mark("zone"))
    return datetime.datetime(2020, 1, 1, tzinfo=zone)


VALUES = [
    lambda: mark("text"),
    lambda: mark("bytes").encode(),
    lambda: bytearray(mark("bytearray").encode()),
    lambda: Text(mark("subclass")),
    lambda: pathlib.PurePosixPath("/home", mark("path")),
    lambda: {mark("key"): 1, "token": mark("token"), "iban": mark("iban")},
    lambda: [("password", mark("pair"))],
    lambda: f"redis://app:{mark('url')}@cache/" + "0" * 400,
    lambda: "x" * 150 + f" password={mark('shape')} " + "x" * 3000,
    lambda: collections.deque([{mark("set")}]),
    lambda: collections.OrderedDict(a=mark("ordered")),
    lambda: Row(mark("row")),
    lambda: Opaque(mark("opaque")),
    lambda: types.SimpleNamespace(lock=threading.Lock(), name=mark("salvaged")),
    lambda: Level.HIGH,
    _zoned,
    _held_traceback,
]
# Each takes a value, which it may hold.
KINDS = [
    lambda value: ValueError(mark("message"), value),
    lambda value: KeyError(value),
    lambda value: OSError(2, mark("strerror"), mark("filename")),
    lambda value: UnicodeEncodeError("ascii", mark("object") + "é", 0, 1, mark("reason")),
    lambda value: ImportError("no module", name=mark("name"), path=mark("importpath")),
    lambda value: StopIteration(value),
    lambda value: json.JSONDecodeError("bad", mark("doc"), 0),
    lambda value: caught(compile, f"'{mark('compiled')}'\n\n{mark('line')} = =\n", "<c>", "exec"),
    lambda value: caught(getattr, types.SimpleNamespace(**{mark("dir"): 1}), "other"),
    lambda value: Formats(value=value),
    lambda value: Login(mark("user"), mark("login")),
    lambda value: _with_value(Slotted(), value),
    lambda value: _with_value(OwnState(), value),
    lambda value: Blanks("ann", mark("blanked")),
    lambda value: _local_class(),
]
LINKS = ("cause", "context", "suppressed", "attribute", "in a list", "args", "member")


def _fail(exc, local, password):
    # zq7function0
    raise exc  # zq7source0


def build(plan):
    """A new failure for a plan, which lists exceptions, each linked to the one before it."""
    first = last = None
    for kind, value, attribute, has_note, link in plan:
        if link == "member" and last is not None:
            exc = ExceptionGroup(mark("group"), [last])
        elif link == "args" and last is not None:
            exc = RuntimeError(last)
        else:
            exc = KINDS[kind](VALUES[value]())
        exc.extra = VALUES[attribute]()
        if has_note:
            exc.__notes__ = [mark("note")]
        caught(_fail, exc, mark("local"), mark("localsecret"))
        if last is None:
            first = exc
        elif link == "cause":
            exc.__cause__ = last
        elif link in ("context", "suppressed"):
            exc.__context__, exc.__suppress_context__ = last, link == "suppressed"
        elif link in ("attribute", "in a list"):
            exc.last = last if link == "attribute" else [last]
        last = exc
    if len(plan) > 1 and plan[0][-1] in ("cause", "attribute"):  # Closes a cycle.
        setattr(first, "__cause__" if plan[0][-1] == "cause" else "last", last)
    return last


def _index_of(items):
    return st.integers(0, len(items) - 1)


PLANS = st.lists(
    st.tuples(
        _index_of(KINDS),
        _index_of(VALUES),
        _index_of(VALUES),
        st.booleans(),
        st.sampled_from(LINKS),
    ),
    min_size=1,
    max_size=4,
)
