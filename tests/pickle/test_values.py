"""Only the part that cannot travel is replaced."""

import collections
import concurrent.futures
import gc
import os
import pickle
import socket
import sys
import tempfile
import threading
import types
from pathlib import Path

import pytest
from failures import LoadsBadly, fails_to_load
from helpers import (
    ExceptionGroup,
    caught,
    elsewhere,
    import_source,
    raised,
    through_dumps,
    through_pickle,
)

import safe_exc
from safe_exc import Placeholder

Pair = collections.namedtuple("Pair", "left right")


@pytest.fixture(params=[through_dumps, through_pickle])
def send(request):
    return request.param


@pytest.fixture
def carry(send):
    return lambda value: send(raised(KeyError("k"), value=value)).value


def unpicklable():
    return (n for n in ())


class Box:
    def __init__(self, **contents):
        vars(self).update(contents)


def test_smallest_part_is_replaced(carry):
    bad = unpicklable()
    value = Box(
        rows=[1, Pair(2, bad)], ordered=collections.OrderedDict(a=bad), keys={bad: 1}, many={bad, 3}
    )
    got = carry(value)
    lost = got.rows[1].right
    assert (type(got), type(got.rows[1]), type(lost)) == (Box, Pair, Placeholder)
    assert (got.ordered, got.keys, got.many) == ({"a": lost}, {lost: 1}, {lost, 3})
    assert value.rows[1].right is bad


def test_placeholder_says_what_and_why_and_refuses_use(carry):
    lost = carry(unpicklable())
    assert (lost.type_name, "cannot pickle" in lost.reason) == ("generator", True)
    assert "<generator object" in repr(lost)
    for use in (lambda: lost.send, lambda: next(lost), lambda: lost[0], lambda: lost + 1, lost):
        with pytest.raises((TypeError, AttributeError), match="this generator did not travel"):
            use()
    assert repr(carry(lost)) == repr(lost)


class Hostile:
    def __repr__(self):
        raise RuntimeError

    def __reduce_ex__(self, protocol):
        raise ZeroDivisionError("reduce")


class EndlessGetattr:
    def __getattr__(self, name):
        return getattr(self.missing, name)

    def __reduce__(self):
        return self.other


class EndlessReduce:
    def __reduce__(self):
        return EndlessReduce, (EndlessReduce(),)


class LyingClass:
    __class__ = property(lambda self: 1 / 0)
    __reduce__ = None


class Flaky:
    calls = 0

    def __reduce__(self):
        self.calls += 1
        if self.calls != 2:
            raise RuntimeError("only once")
        return Flaky, ()


@pytest.mark.parametrize("cls", [Hostile, EndlessGetattr, EndlessReduce, LyingClass])
def test_hostile_value(carry, cls):
    good, bad = carry(["good", cls()])
    assert (good, type(bad)) == ("good", Placeholder)


def test_value_that_passes_its_trial_and_then_fails():
    got = through_dumps(raised(KeyError("k"), flaky=Flaky(), rows=[1]))
    assert (got.rows, "only once" in got.flaky.reason) == ([1], True)


def nested(depth, leaf):
    for _ in range(depth):
        leaf = [leaf]
    return leaf


def bottom(value):
    depth = 0
    while type(value) is list:
        value, depth = value[0], depth + 1
    return depth, value


def test_value_nested_too_deeply_is_cut(carry):
    depth, leaf = bottom(carry(nested(200_000, 1)))
    assert (depth, "nested too deeply" in leaf.reason) == (100, True)


def test_deep_value_that_pickles_is_whole(carry):
    assert bottom(carry([nested(300, 1), unpicklable()])[0]) == (300, 1)


def test_cycles_through_a_value_that_lost_a_part(carry):
    box = Box(bad=unpicklable())
    box.ring = ([box], {"box": box})
    box.ring[0].append(box.ring)
    got = carry(box)
    assert got.ring[0][0] is got is got.ring[1]["box"]
    assert got.ring[0][1] is got.ring


def test_chain_whose_members_point_at_their_wrappers(send):
    exc = KeyError(0)
    for number in range(1, 3000):
        inner, exc = exc, KeyError(number)
        exc.__cause__, inner.seen = inner, {"by": exc}
    got = send(exc)
    while got.__cause__ is not None:
        assert got.__cause__.seen["by"] is got
        got = got.__cause__
    assert got.args == (0,)


def test_views_arrive_as_plain_containers(carry):
    source = {"a": 1, "b": unpicklable()}
    proxy, keys = carry([types.MappingProxyType(source), source.keys()])
    assert (proxy["a"], type(proxy["b"]), keys) == (1, Placeholder, ["a", "b"])


def test_view_that_lost_what_it_reads_through_arrives_as_a_dict(carry):
    view = type(os.environ)({"a": "1"}, *[lambda text: text] * 4)
    holder = collections.UserDict(a=unpicklable())
    assert (carry(view), type(carry(holder))) == ({"a": "1"}, collections.UserDict)


UNSET = object()


class WithDefault(Exception):
    def __str__(self):
        return "unset" if self.value is UNSET else "set"


def test_sentinel_in_the_exceptions_module_keeps_its_identity(send):
    assert send(raised(WithDefault(), value=UNSET)).value is UNSET


def test_large_value_is_not_repeated_in_a_message():
    assert len(safe_exc.dumps(KeyError(types.SimpleNamespace(data=bytes(10**6))))) < 1.1e6


def test_locks_arrive_new_and_unheld(carry):
    future, lock, reentrant = concurrent.futures.Future(), threading.Lock(), threading.RLock()
    future.set_exception(OSError("inner"))
    with lock, reentrant:
        future, lock, reentrant = carry([future, lock, reentrant])
    assert future.exception().args == ("inner",)
    assert not lock.locked()
    assert "unlocked" in repr(reentrant)


class Scratch:
    def __init__(self, path, held):
        self.path, self.held = path, held

    def __del__(self):
        Path(self.path).unlink(missing_ok=True)


@pytest.mark.parametrize("held", [unpicklable, LoadsBadly])
def test_object_with_a_finaliser_is_replaced_whole(tmp_path, held):
    (path := tmp_path / "scratch").touch()
    exc = raised(KeyError(), scratch=Scratch(path, [held()]))
    assert type(through_dumps(exc).scratch) is Placeholder
    gc.collect()
    assert path.exists()


def test_failed_load_does_not_finalise_a_healthy_neighbour(tmp_path):
    (path := tmp_path / "scratch").touch()
    exc = raised(KeyError(), scratch=Scratch(path, None), bad=LoadsBadly())
    got = through_dumps(exc)
    gc.collect()
    assert (type(got.scratch), path.exists()) == (Scratch, True)


def test_temporary_file_survives_its_copy(carry):
    with tempfile.NamedTemporaryFile() as file:
        carry(file)
        gc.collect()
        assert Path(file.name).exists()


class Picky:
    def __init__(self):
        self.rows = unpicklable()

    def __setstate__(self, state):
        self.rows = list(state["rows"])


def test_object_that_cannot_load_without_its_lost_part(carry):
    assert "Picky" in carry([Picky()])[0].type_name


def test_value_that_fails_to_load():
    exc = caught(fails_to_load)
    exc.more = {"good": 1, "bad": Box(inner=LoadsBadly(), fine=2)}
    got = through_dumps(exc)
    lost = got.more["bad"].inner
    assert (got.step, got.more["good"], got.more["bad"].fine) == ("link", 1, 2)
    assert (lost.type_name, lost.value_repr) == ("failures.LoadsBadly", None)
    assert "not a number" in lost.reason
    assert str(got) == str(exc)


def read_values(data):
    values = safe_exc.loads(data).values
    return [value.reason if type(value) is Placeholder else value for value in values]


def test_value_whose_module_the_receiver_lacks(tmp_path):
    module = import_source(tmp_path, "only_here", "class Rows(list): pass\nclass Thing: pass")
    thing = module.Thing()
    thing.a = 1
    data = safe_exc.dumps(raised(KeyError(), values=[thing, module.Rows([1, 2]), "kept"]))
    del sys.modules["only_here"]
    *reasons, kept = elsewhere(read_values, data)
    assert (["No module named 'only_here'" in r for r in reasons], kept) == ([True, True], "kept")


def test_message_is_pinned_only_when_it_depends_on_a_lost_part(send):
    with socket.socket() as sock:
        quoting = ConnectionError("closed", sock)
        unrelated = raised(ConnectionError("closed"), sock=sock)
        outer = RuntimeError("while reading", quoting)
        outer.me = [outer]
        for exc in (quoting, outer):
            for got in (send(exc), send(send(exc))):
                assert (str(got), type(got).__name__) == (str(exc), type(exc).__name__)
                assert isinstance(got, type(exc))
                assert not isinstance(got, safe_exc.RemoteError)
        assert type(send(unrelated)) is ConnectionError
        assert type(send(KeyError(Box()))) is KeyError  # Only its address changed.


@pytest.mark.parametrize("wrap", [lambda big: big, lambda big: {"big": big, "bad": unpicklable()}])
def test_shared_value_travels_whole_and_once(wrap):
    big = list(range(200_000))
    group = ExceptionGroup("g", [raised(KeyError(n), value=wrap(big)) for n in range(100)])
    for data in (safe_exc.dumps(group), pickle.dumps(safe_exc.sanitize(group))):
        assert len(data) < 1.2 * len(pickle.dumps(big))
    first, *_, last = (member.value for member in through_dumps(group).exceptions)
    first, last = (v["big"] if type(v) is dict else v for v in (first, last))
    assert first is last
    assert first == big


def test_attribute_errors_object_never_travels(send):
    model = Box(weights="heavy" * 1000)
    exc = caught(lambda: model.weigths)
    assert b"heavy" * 2 not in safe_exc.dumps(exc)
    assert "weights" in dir(send(exc).obj)


def test_exc_info_with_a_local_class(carry):
    class Local(KeyError):
        pass

    inner = raised(Local())
    kind, got, tb = carry((Local, inner, inner.__traceback__))
    assert (kind, tb.tb_lineno) == (type(got), inner.__traceback__.tb_lineno)
