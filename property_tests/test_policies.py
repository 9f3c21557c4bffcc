"""A marker that ``redact`` removes is nowhere, ``max_bytes`` holds, and the result loads."""

import collections
import dataclasses
import json
import pathlib
import pickle
import threading

import pytest
from helpers import POLICY_ROUTES, ExceptionGroup, printed
from hypothesis import given
from hypothesis import strategies as st

from safe_exc import Policy, integrations

MARKER = "zq" + "7marker"


@dataclasses.dataclass
class Row:
    value: object


class Opaque:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return f"Opaque({self.value!r})"


class Formats(Exception):
    def __init__(self, *, value):
        self.value = value

    def __str__(self):
        return f"bad {self.value!r}"


class Reduces(Exception):
    def __init__(self, value):
        super().__init__("rejected")
        self.value = value

    def __reduce__(self):
        return Reduces, (self.value,), {"extra": [self.value]}


class Text(str):
    __slots__ = ()


TEXTS = st.builds(
    lambda start, size, end: start + "é" * size + end,
    st.sampled_from(["", MARKER]),
    st.sampled_from([0, 3, 195, 295, 3000]),
    st.sampled_from(["", MARKER, "\U0001f600\n"]),
)
VALUES = st.recursive(
    st.one_of(
        TEXTS,
        TEXTS.map(str.encode),
        TEXTS.map(Text),
        TEXTS.map(pathlib.PurePosixPath),
        st.integers(),
        st.builds(threading.Lock),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(collections.deque),
        st.tuples(inner, inner),
        st.dictionaries(TEXTS, inner, max_size=2),
        st.frozensets(TEXTS, max_size=2),
        *(st.builds(holder, inner) for holder in (Row, Opaque, KeyError)),
    ),
    max_leaves=4,
)


def descend(depth, exc, local):
    if depth:
        descend(depth - 1, exc, local)
    raise exc  # The line has zq7marker too.


@st.composite
def failures(draw, depth=0):
    simple = st.one_of(
        st.builds(ValueError, VALUES),
        st.builds(KeyError, TEXTS, VALUES),
        st.builds(OSError, st.just(2), TEXTS, TEXTS),
        st.builds(Formats, value=VALUES),
        st.builds(Reduces, VALUES),
        st.builds(json.JSONDecodeError, TEXTS, TEXTS, st.just(0)),
        st.builds(lambda text: UnicodeEncodeError("ascii", text + "é", 0, 1, "no"), TEXTS),
    )
    if depth < 2 and draw(st.integers(0, 3)) == 0:
        members = draw(st.lists(failures(depth + 1), min_size=1, max_size=2))
        members += map(KeyError, range(draw(st.sampled_from([0, 40]))))
        exc = ExceptionGroup(draw(TEXTS), members)
    else:
        exc = draw(simple)
    vars(exc).update(draw(st.dictionaries(st.sampled_from("abc"), VALUES, max_size=2)))
    if notes := draw(st.lists(TEXTS, max_size=2)):
        exc.__notes__ = notes
    try:
        descend(draw(st.sampled_from([0, 30])), exc, draw(VALUES))
    except Exception:
        link = draw(st.sampled_from([None, "__cause__", "__context__"])) if depth < 2 else None
    exc.__traceback__ = exc.__traceback__.tb_next
    if link:
        setattr(exc, link, draw(failures(depth + 1)))
    return exc


# How to write, and how to read.
ROUTES = {
    **POLICY_ROUTES,
    "engine": (lambda e, p: pickle.dumps(integrations.wrap(e, policy=p)), pickle.loads),
}
EACH_ROUTE = pytest.mark.parametrize(("write", "read"), ROUTES.values(), ids=list(ROUTES))
LOCALS = st.sampled_from([False, True, "values"])


@EACH_ROUTE
@given(failures(), LOCALS, st.sampled_from([None, 5000]))
def test_marker_is_nowhere(write, read, exc, locals, max_bytes):
    def redact(text):
        return text.replace(MARKER, "[gone]")

    before = printed(exc)
    data = write(exc, Policy(redact=redact, locals=locals, max_bytes=max_bytes))
    got = read(data)
    # Not even the start of it, which a repr that was shortened first would leave.
    assert MARKER[:4].encode() not in data
    assert MARKER not in printed(got) + repr(vars(got))
    assert isinstance(got, type(exc))
    assert printed(exc) == before


@EACH_ROUTE
@given(failures(), LOCALS, st.integers(0, 500) | st.integers(0, 30_000))
def test_size_never_exceeds_the_bound(write, read, exc, locals, spare):
    data = write(exc, Policy(max_bytes=1000 + spare, locals=locals))
    assert len(data) <= 1000 + spare
    got = read(data)
    assert isinstance(got, type(exc))
    assert printed(got)
    if type(exc) not in (UnicodeEncodeError, ExceptionGroup):  # Those count what was cut.
        assert str(got)[:4] == str(exc)[:4]
