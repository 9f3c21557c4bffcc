"""Whatever the bare pickle gives back, ours does too, with or without safe_exc in the receiver."""

import dataclasses
import decimal
import json
import pickle
import subprocess

import pytest
from helpers import ExceptionGroup, installed_pickle, raised, without_safe_exc
from hypothesis import assume, given
from hypothesis import strategies as st

import safe_exc
from safe_exc import integrations


@dataclasses.dataclass
class Row:
    value: object


class Plain(Exception):
    pass


class PassesOn(Exception):
    def __init__(self, *args):
        super().__init__(*args)
        self.count = len(args)


class Reduces(Exception):
    def __reduce__(self):
        return Reduces, self.args, vars(self)


class SetsState(Exception):
    def __setstate__(self, state):
        vars(self).update(state)


class Falsy(LookupError):
    def __bool__(self):
        return False


ATOMS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters(), max_size=5),
    st.binary(max_size=5),
    st.dates(),
    st.builds(decimal.Decimal, st.integers()),
)
VALUES = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(st.text(max_size=2), inner, max_size=3),
        st.frozensets(ATOMS, max_size=3),
        st.builds(Row, inner),
        st.builds(KeyError, inner),
    ),
    max_leaves=6,
)
CLASSES = [ValueError, KeyError, OSError, ImportError, AttributeError, StopIteration, SystemExit]
CLASSES += [Plain, PassesOn, Reduces, SetsState, Falsy]


@st.composite
def exceptions(draw, depth=0):
    exc = draw(
        st.one_of(
            st.builds(lambda c, a: c(*a), st.sampled_from(CLASSES), st.lists(VALUES, max_size=3)),
            # From 11 on it can be a BlockingIOError, whose third argument must be a count.
            st.builds(OSError, st.integers(1, 10), st.text(max_size=3), ATOMS),
            st.builds(json.JSONDecodeError, st.text(max_size=3), st.just("[1"), st.integers(0, 2)),
            st.builds(subprocess.CalledProcessError, st.integers(1, 9), VALUES),
            st.builds(lambda value: ExceptionGroup("g", [ValueError(value)]), VALUES),
        )
    )
    vars(exc).update(draw(st.dictionaries(st.sampled_from("abc"), VALUES)))
    if depth < 2 and draw(st.booleans()):
        exc.__cause__ = draw(exceptions(depth + 1))
    return raised(exc) if draw(st.booleans()) else exc


def facts(value):
    """Comparable with ``==``, which exceptions are not."""
    if isinstance(value, BaseException):
        return type(value), facts(value.args), facts(dict(vars(value)))
    if isinstance(value, Row):
        return Row(facts(value.value))
    if isinstance(value, dict):
        return {key: facts(item) for key, item in value.items()}
    return type(value)(map(facts, value)) if type(value) in (list, tuple) else (type(value), value)


@pytest.mark.parametrize(
    "write",
    [
        installed_pickle,
        lambda exc: pickle.dumps(safe_exc.sanitize(exc)),
        lambda exc: pickle.dumps(integrations.wrap(exc)),
    ],
    ids=["install", "sanitize", "engine"],
)
@given(exceptions())
def test_ours_gives_what_the_bare_pickle_gives(write, exc):
    with integrations.unhooked():
        bare = pickle.dumps(exc)
    try:
        assume(facts(pickle.loads(bare)) == facts(exc))
    except TypeError:
        assume(False)
    data = write(exc)
    assert facts(pickle.loads(data)) == facts(exc)
    assert facts(without_safe_exc(data)) == facts(exc)
    assert facts(safe_exc.loads(safe_exc.dumps(exc))) == facts(exc)
