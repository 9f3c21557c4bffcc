import pickle
import sys
import traceback
from types import TracebackType

import pytest
from failures import Marker, classic
from helpers import (
    ExceptionGroup,
    caught,
    frame_names,
    isolated,
    raised,
    through_dumps,
    through_pickle,
)

import safe_exc
from safe_exc import sanitize


def test_copy_is_shallow_and_carries_the_original_traceback():
    exc = raised(ValueError([1]), details={"a": 1}, __notes__=["note"])
    copy = sanitize(exc)
    assert copy is not exc
    assert copy.__traceback__ is exc.__traceback__
    assert copy.args[0] is exc.args[0]
    assert copy.details is exc.details
    copy.__notes__.append("more")
    assert exc.__notes__ == ["note"]


def test_only_the_link_that_closes_the_cycle_is_cut():
    exc = caught(classic)
    copy = sanitize(exc)
    assert type(copy.__context__) is Marker
    assert copy.__context__.__cause__ is None
    assert exc.__context__.__cause__ is exc


@pytest.mark.parametrize("skip", [Marker, (Marker,), [KeyError, Marker]])
def test_skip_drops_the_wrapper(skip):
    copy = sanitize(caught(classic), skip=skip)
    assert (type(copy), type(copy.__cause__), copy.__context__) == (LookupError, ValueError, None)


def test_skip_unwraps_the_root_and_members_but_keeps_a_wrapper_of_nothing():
    wrapper, bare, ring = Marker(), Marker(), Marker()
    wrapper.__cause__, ring.__cause__ = KeyError("k"), ring
    assert type(sanitize(wrapper, skip=Marker)) is KeyError
    group = sanitize(ExceptionGroup("g", [wrapper, bare, ring]), skip=Marker)
    assert [type(member) for member in group.exceptions] == [KeyError, Marker, Marker]


def test_skip_keeps_a_member_whose_cause_the_group_cannot_hold():
    wrapper = Marker()
    wrapper.__cause__ = KeyboardInterrupt()
    assert type(sanitize(ExceptionGroup("g", [wrapper]), skip=Marker).exceptions[0]) is Marker


@pytest.mark.parametrize("func", [sanitize, safe_exc.dumps, safe_exc.to_dict, safe_exc.origin])
@pytest.mark.parametrize(
    ("value", "named"), [(None, "None"), (KeyError, "class KeyError"), (3, "int")]
)
def test_anything_but_an_exception_is_named_in_a_type_error(func, value, named):
    with pytest.raises(TypeError, match=named):
        func(value)


def test_skip_takes_only_exception_classes():
    with pytest.raises(TypeError, match="'Marker'"):
        sanitize(KeyError(), skip="Marker")


def test_arg_and_attribute_in_the_graph_become_the_copy():
    cause = KeyError("k")
    exc = raised(RuntimeError(cause), original=cause)
    exc.__cause__ = cause
    copy = sanitize(exc)
    assert copy.args[0] is copy.original is copy.__cause__ is not cause


def test_copy_raised_in_the_handler_of_its_original_keeps_both():
    def reraise():
        try:
            int("x")
        except ValueError as exc:
            raise sanitize(exc)

    got = through_dumps(caught(reraise))
    assert type(got.__context__) is ValueError


def test_class_that_overrides_the_link_names_is_read_underneath():
    class Hostile(Exception):
        __cause__ = __context__ = __traceback__ = property(lambda self: 1 / 0)

        def __getattribute__(self, name):
            raise RuntimeError(name)

    assert str(sanitize(Hostile("still here"))) == "still here"


@pytest.mark.slow
@pytest.mark.parametrize("send", [through_dumps, through_pickle])
@pytest.mark.parametrize("link", ["__cause__", "previous"])
def test_chain_of_100_000(send, link):
    assert sys.getrecursionlimit() == 1000
    exc = None
    for number in range(100_000):
        previous, exc = exc, OSError(number)
        setattr(exc, link, previous)
    got, numbers = send(exc), []
    while got is not None:
        numbers.append(got.args[0])
        got = getattr(got, link)
    assert numbers == list(reversed(range(100_000)))


@pytest.mark.parametrize("send", [through_dumps, through_pickle])
def test_traceback_of_10_000_frames(send):
    exc = raised(KeyError())
    tb = top = exc.__traceback__
    for _ in range(9998):
        tb = TracebackType(tb, top.tb_frame, top.tb_lasti, top.tb_lineno)
    got = send(exc.with_traceback(tb))
    assert frame_names(got) == ["caught"] * 9999 + ["throw"]


def test_groups_nested_5000_deep():
    exc = KeyError("leaf")
    for _ in range(5000):
        exc = ExceptionGroup("g", [exc])
    got = through_pickle(exc)
    for _ in range(5000):
        (got,) = got.exceptions
    assert got.args == ("leaf",)


@pytest.mark.full
@isolated
def test_classic_fault_with_only_tblib_installed():
    import ray.cloudpickle
    import tblib.pickling_support

    tblib.pickling_support.install()
    exc = caught(classic)
    error = caught(ray.cloudpickle.dumps, exc)
    assert isinstance(error.__cause__ or error, RecursionError)
    copy = sanitize(exc, skip=Marker)
    for _ in range(2):  # With our reducer, and with tblib's over it.
        got = pickle.loads(ray.cloudpickle.dumps(copy))
        assert (type(got), type(got.__cause__)) == (LookupError, ValueError)
        assert traceback.extract_tb(got.__traceback__)[-1].name == "classic"
        tblib.pickling_support.install()


def test_value_that_holds_a_twinned_member_points_at_its_first_copy():
    root, inner = KeyError("root"), ValueError("inner")
    root.__cause__, inner.__cause__ = inner, ExceptionGroup("again", [inner])
    root.held = [inner]
    got = through_pickle(root)
    assert got.held[0] is got.__cause__ is not got.__cause__.__cause__.exceptions[0]
