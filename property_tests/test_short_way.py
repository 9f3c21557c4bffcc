"""The short way for a plain failure gives what the general way gives."""

import contextlib
import pickle
import traceback
from multiprocessing.reduction import ForkingPickler
from unittest import mock

import pytest
from helpers import caught, frame_names, installed_pickle, printed, raised, without_safe_exc
from hypothesis import given
from hypothesis import strategies as st

import safe_exc
from safe_exc import integrations
from safe_exc._integrations._formatting import _format
from safe_exc._policy import gate
from safe_exc._policy.policy import PICKLE


class Awkward(Exception):
    def __init__(self, *args):
        super().__init__(len(args))


class Prints(Exception):
    def __str__(self):
        return f"with {self.args}"


class Slotted(KeyError):
    __slots__ = ("a",)


ATOMS = st.one_of(st.none(), st.integers(), st.text(max_size=5), st.binary(max_size=3))
VALUES = st.one_of(ATOMS, st.lists(ATOMS, max_size=2), st.dictionaries(st.just("k"), ATOMS))
CLASSES = [ValueError, KeyError, ImportError, StopIteration, Awkward, Prints, Slotted]
FAILING = [(int, "x"), (open, "missing/a"), (getattr, 1, "imga"), (eval, "nmae"), (eval, "1 +")]


@st.composite
def chains(draw, values=VALUES, names=("a", "b", "__notes__")):
    exc = None
    for _ in range(draw(st.integers(1, gate.MAX_PLAIN_CHAIN))):
        if draw(st.booleans()):
            outer = raised(draw(st.sampled_from(CLASSES))(*draw(st.lists(values, max_size=2))))
        else:
            outer = caught(*draw(st.sampled_from(FAILING)))
        for name in draw(st.sets(st.sampled_from(names))):
            setattr(outer, name, [draw(st.text(max_size=3))] if "notes" in name else draw(values))
        for name in draw(st.sampled_from([("cause",), ("context",), ("cause", "context")])):
            setattr(outer, f"__{name}__", exc)
        outer.__suppress_context__, exc = draw(st.booleans()), outer
    return exc


def through_an_engine(exc):
    parcel = integrations.wrap(exc, ForkingPickler, otherwise=(slice, "the text"))
    return bytes(ForkingPickler.dumps(parcel))


def facts(exc):
    if isinstance(exc, slice):
        return facts(exc.start), exc.stop
    if exc is None:
        return None
    state = type(exc), exc.args, dict(vars(exc)), getattr(exc, "a", ()), safe_exc.origin(exc)
    links = facts(exc.__cause__), facts(exc.__context__), exc.__suppress_context__
    return *state, *links, frame_names(exc), printed(exc)


WRITERS = pytest.mark.parametrize(
    "write",
    [
        safe_exc.dumps,
        through_an_engine,
        installed_pickle,
        lambda exc: pickle.dumps(safe_exc.sanitize(exc), 0),
    ],
    ids=["dumps", "engine", "install", "sanitize"],
)


@WRITERS
@given(chains())
def test_both_ways_load_alike(write, exc):
    assert gate.plain_records(PICKLE, exc) is not None
    short = write(exc)
    with mock.patch.object(gate, "MAX_PLAIN_CHAIN", 0):
        assert gate.plain_records(PICKLE, exc) is None
        general = write(exc)
    assert facts(pickle.loads(short)) == facts(pickle.loads(general))
    if write is not safe_exc.dumps:
        assert facts(without_safe_exc(short)) == facts(without_safe_exc(general))


@given(chains(ATOMS, ["a"]), st.lists(st.lists(ATOMS, max_size=2), min_size=3, max_size=3))
def test_kept_text_is_what_python_formats(exc, each_args):
    for args in each_args:
        with contextlib.suppress(AttributeError):
            exc.args = exc.__cause__.args = tuple(args)
        info = type(exc), exc, exc.__traceback__
        kept = _format(traceback.format_exception, *info)
        assert "".join(kept) == "".join(traceback.format_exception(*info))


def test_text_is_formatted_once_for_each_place():
    original = mock.Mock(wraps=traceback.format_exception)
    for number in range(3):
        exc = caught(int, f"row {number}")
        text = "".join(_format(original, type(exc), exc, exc.__traceback__))
        assert text.endswith(f"'row {number}'\n")
    assert original.call_count <= 1
