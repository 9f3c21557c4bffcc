import functools
import gc
import pickle
import threading

import cloudpickle
import pytest
from failures import Doubling, LoadsBadly, QuotaError, classic
from helpers import caught, isolated, raised
from hypothesis import find
from test_values import Box, EndlessReduce, Hostile, Scratch, nested

import safe_exc
from safe_exc import diagnose
from safe_exc.testing import assert_survives, exception_graphs

LOCK = threading.Lock()


def paths(obj, **options):
    return [culprit.path for culprit in diagnose(obj, **options)]


class Slotted:
    __slots__ = ("held",)


def test_nothing_is_found_in_what_travels():
    ring = Box(rows=[1, {"a": (2,)}], func=paths, error=KeyError(1))
    ring.me = ring
    assert diagnose(ring) == []
    assert "travels" in str(diagnose(ring))


def test_every_culprit_has_its_path():
    slotted = Slotted()
    slotted.held = {threading.RLock()}
    call = functools.partial(max, 1, threading.Lock(), key=(n for n in ()))
    found = diagnose(Box(jobs=[0, {"a": slotted}], call=call, method=Box(lock=LOCK).__init__))
    assert [culprit.path for culprit in found] == [
        "Box.jobs[1]['a'].held{an item}",
        "Box.call.args[1]",
        "Box.call.keywords['key']",
        "Box.method.__self__.lock",
    ]
    assert found[1].type is type(LOCK)
    assert "cannot pickle" in found[1].reason
    assert str(found).startswith("4 parts will not travel:\n\nBox.jobs")


def test_paths_through_a_function():
    held, first, second = Box(inner=threading.Lock()), threading.Lock(), threading.Lock()

    def helper():
        return LOCK

    def train(a, b=first, *, c=second):
        return held, helper

    assert sorted(paths(train, pickler=cloudpickle)) == [
        "train -> closure 'held' -> .inner",
        "train -> closure 'helper' -> global 'LOCK'",
        "train -> default 'b'",
        "train -> default 'c'",
    ]
    assert paths(train) == ["train"]


def test_advice_for_the_common_kinds(tmp_path):
    import socket

    class Local:
        pass

    with (tmp_path / "log").open("w") as file, socket.socket() as sock:
        found = diagnose([file, LOCK, sock, Local(), QuotaError("a", limit=1)])
    words = ["stream", "lock", "connection", "top level", "constructor"]
    assert [word in c.advice for word, c in zip(words, found, strict=True)] == [True] * 5
    assert (found[3].path, found[3].type) == ("list[3]", Local)


def test_what_pickles_but_fails_to_load_is_found_beside_what_does_not_pickle():
    found = diagnose(Box(lock=LOCK, inner=Box(bad=LoadsBadly()), other=[LoadsBadly()]))
    assert [c.path for c in found] == ["Box.lock", "Box.inner.bad", "Box.other[0]"]
    assert (found[1].type, "not a number" in found[1].reason) == (LoadsBadly, True)


def test_loading_a_copy_harms_nothing(tmp_path):
    class Local:
        def method(self):
            pass

    (path := tmp_path / "scratch").touch()
    scratch, method = Scratch(path, Local()), Local.method
    assert diagnose(scratch, pickler=cloudpickle) == []
    gc.collect()
    assert (path.exists(), Local.method) == (True, method)


def test_exception_is_judged_as_plain_pickle_would_treat_it():
    with safe_exc.install():
        links = [f"LookupError.{name}" for name in ("__cause__", "__context__", "__traceback__")]
        assert paths(caught(classic)) == links
        assert "missing: missing: a" in diagnose(Doubling("a"))[0].reason
        assert paths(NameError("m", name="n")) in ([], ["NameError.name"])
        assert paths(raised(KeyError(), lock=LOCK)) == ["KeyError.lock", "KeyError.__traceback__"]
        assert paths([QuotaError("a", limit=1)]) == []


@pytest.mark.slow
def test_it_ends_on_huge_deep_and_hostile_objects():
    assert paths([[n] for n in range(100_000)] + [LOCK]) == ["list[100000]"]
    (deep,) = diagnose(nested(100_000, 1))
    assert "nested too deeply" in deep.reason
    assert len(deep.path) <= 400
    assert len(diagnose([EndlessReduce(), Hostile()])) == 2


def test_each_part_is_reduced_a_fixed_number_of_times():
    class Link(Box):
        reductions = 0

        def __reduce__(self):
            Link.reductions += 1
            return Box, (), vars(self)

    chain = None
    for _ in range(2000):
        chain = Link(lock=threading.Lock(), rest=chain)
    assert len(diagnose(chain)) == 2001
    assert Link.reductions == 2000


def test_pickler_must_be_a_module():
    with pytest.raises(TypeError, match="pickler takes a module"):
        diagnose(1, pickler="cloudpickle")


def test_assert_survives_passes_what_survives():
    assert_survives(caught(classic))
    assert_survives(raised(QuotaError("a", limit=Box(lock=LOCK))))
    assert_survives(caught(lambda: LOCK.typo))


def test_assert_survives_names_each_difference():
    class Local(Exception):
        pass

    exc = Local()
    exc.__cause__ = raised(KeyError(), page={"rows": (n for n in ())})
    with pytest.raises(AssertionError) as failure:
        assert_survives(exc)
    assert "arrives as a stand-in" in str(failure.value)
    assert "exc.__cause__.page: a part stayed behind: <Placeholder for generator" in str(
        failure.value
    )


def test_exception_graphs_takes_the_users_exceptions_and_leaves_them_alone():
    mine = QuotaError("a", limit=1)
    found = find(exception_graphs([mine, lambda: Doubling("x")]), lambda e: e.__cause__ is e)
    assert (type(found), mine.__cause__) == (QuotaError, None)


class Tee:
    def __init__(self, stream):
        self.write, self.flush = stream.write, stream.flush


@pytest.mark.parametrize("install_first", [False, True])
@isolated
def test_replaced_streams_pickle_by_name(tmp_path, install_first):
    import sys

    old = sys.stdout, sys.stderr
    installation = safe_exc.install() if install_first else None
    sys.stdout, sys.stderr = map(Tee, old)
    installation = installation or safe_exc.install()
    assert installation.hooks["streams in cloudpickle"] == "hooked"
    data = cloudpickle.dumps(old)
    assert (pickle.loads(data), b"safe_exc" in data) == ((sys.stdout, sys.stderr), False)
    with (tmp_path / "out").open("w") as file, pytest.raises(pickle.PicklingError):
        cloudpickle.dumps(file)
    installation.uninstall()
    assert "standard stream" in diagnose(old, pickler=cloudpickle)[0].advice


@isolated
def test_vendored_copy_of_cloudpickle_is_hooked(tmp_path):
    import importlib
    import shutil
    import sys

    shutil.copytree(cloudpickle.__path__[0], tmp_path / "our_cloudpickle")
    sys.path.append(str(tmp_path))
    safe_exc.install()
    old, sys.stdout = sys.stdout, Tee(sys.stdout)
    assert pickle.loads(importlib.import_module("our_cloudpickle").dumps(old)) is sys.stdout


@isolated
def test_stream_guard_that_does_nothing_is_reported():
    cloudpickle.CloudPickler._dispatch_table = dict(cloudpickle.CloudPickler._dispatch_table)
    with pytest.warns(RuntimeWarning, match="cloudpickle"):
        assert safe_exc.install().hooks["streams in cloudpickle"].startswith("failed")


@pytest.mark.parametrize("enqueue", [False, True])
@isolated
def test_loguru_logger_with_a_sink_that_cannot_travel(tmp_path, enqueue):
    import copy

    from loguru import logger

    assert safe_exc.install().hooks["loguru"] == "hooked"
    assert pickle.loads(cloudpickle.dumps(logger))._core is not logger._core
    logger.remove()
    assert copy.deepcopy(logger)._core is not logger._core
    logger.add(tmp_path / "log", enqueue=enqueue, format="{extra[job]} {message}")
    data = cloudpickle.dumps(logger.bind(job=7))
    assert b"safe_exc" not in data
    assert diagnose(logger, pickler=cloudpickle) == []
    pickle.loads(data).info("arrived")
    logger.remove()
    assert (tmp_path / "log").read_text() == "7 arrived\n"
