"""Failures that link to and hold each other, and share values, in one foreign pickle."""

import io
import pickle
from multiprocessing.reduction import ForkingPickler

import cloudpickle
import pytest
from helpers import ExceptionGroup, raised, without_safe_exc
from hypothesis import given
from hypothesis import strategies as st

import safe_exc


class Box:
    def __init__(self):
        self.items = []


class Reduces(Exception):
    def __reduce__(self):
        return Reduces, self.args, vars(self)


class WithIds(pickle.Pickler):
    def persistent_id(self, obj):
        return None


def with_ids(value):
    pickler = WithIds(file := io.BytesIO())
    pickler.dump(value)
    return file.getvalue()


def out_of_sight(value):
    list(map([pickle.Pickler(file := io.BytesIO())][0].dump, [value]))
    return file.getvalue()


@st.composite
def pickled_values(draw):
    """Links lead only to earlier failures, so none is cut. Values can lead anywhere."""
    failures, boxes = [], [Box(), Box()]
    for number in range(draw(st.integers(1, 6))):
        earlier = st.sampled_from([None, *failures])
        held, kind = draw(earlier), draw(st.sampled_from([KeyError, Reduces, ExceptionGroup]))
        if kind is ExceptionGroup:
            exc = raised(kind(str(number), [held or raised(OSError())]))
        else:
            exc = raised(kind(number, held))
        exc.__cause__, exc.__context__ = draw(earlier), draw(earlier)
        failures.append(exc)
    anything = st.sampled_from([*failures, *boxes])
    for holder, held in draw(st.lists(st.tuples(anything, anything), max_size=5)):
        holder.items = [*getattr(holder, "items", ()), held]
    return draw(st.lists(anything, min_size=1, max_size=3))


def assert_alike(sent, got, seen, *, with_chain):
    if (id(sent), id(got)) in seen:
        return
    seen[id(sent), id(got)] = sent, got
    assert type(got) is type(sent)
    if isinstance(sent, (list, tuple)):
        pairs = list(zip(sent, got, strict=True))
    elif isinstance(sent, (Box, BaseException)):
        assert vars(got).keys() == vars(sent).keys()
        names = [*vars(sent), *(["args"] if isinstance(sent, BaseException) else [])]
        if with_chain and isinstance(sent, BaseException):
            assert got.__traceback__ is not None
            names += "__cause__", "__context__"
        pairs = [(getattr(sent, name), getattr(got, name)) for name in names]
    else:
        assert got == sent
        return
    for one, other in pairs:
        assert_alike(one, other, seen, with_chain=with_chain)


@pytest.mark.parametrize(
    "dumps",
    [pickle.dumps, cloudpickle.dumps, ForkingPickler.dumps, with_ids, out_of_sight],
    ids=["pickle", "cloudpickle", "queue", "with ids", "out of sight"],
)
@given(pickled_values())
def test_each_arrives_with_its_values_and_its_chain(dumps, value):
    with safe_exc.install():
        data = bytes(dumps(value))
    assert_alike(value, pickle.loads(data), {}, with_chain=True)


@given(pickled_values())
def test_receiver_without_us_gets_the_values(value):
    with safe_exc.install():
        data = pickle.dumps(value)
    assert_alike(value, without_safe_exc(data), {}, with_chain=False)
