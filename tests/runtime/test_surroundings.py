"""The program around us works as it did without us."""

import abc
import concurrent.futures
import copy
import gc
import inspect
import io
import multiprocessing
import pickle
import sys
import threading
import typing

import cloudpickle
import pytest
from failures import QuotaError, classic
from helpers import (
    ExceptionGroup,
    caught,
    frame_names,
    isolated,
    python,
    raised,
    succeeds,
    through_dumps,
)
from systems import FASTEST

import safe_exc
import safe_exc.testing
from safe_exc import integrations


def test_sanitize_changes_no_other_pickle():
    before = pickle.dumps(raised(ValueError("another")))
    safe_exc.sanitize(raised(ValueError("one")))
    assert pickle.dumps(raised(ValueError("another"))) == before


CONNECTION = (n for n in ())


class Writer(pickle.Pickler):
    made = 0

    def __init__(self, file):
        Writer.made += 1
        super().__init__(file)

    def persistent_id(self, obj):
        return "db" if obj is CONNECTION else None


class Reader(pickle.Unpickler):
    def persistent_load(self, _key):
        return CONNECTION


def test_pickler_that_we_cannot_identify_keeps_its_persistent_id():
    file, Writer.made = io.BytesIO(), 0
    picklers = [Writer(file)]
    with safe_exc.install():
        picklers[0].dump(raised(ValueError(CONNECTION)))
    assert Reader(io.BytesIO(file.getvalue())).load().args[0] is CONNECTION
    assert Writer.made == 1


def test_pickler_that_a_line_only_names_is_not_constructed():
    Writer.made, audit = 0, False
    with safe_exc.install():
        Writer(io.BytesIO()).dump(1) if audit else pickle.dump(raised(KeyError([1j])), io.BytesIO())
    assert Writer.made == 0


class Spilled(Exception):
    finalised = 0

    def __del__(self):
        Spilled.finalised += 1


@pytest.mark.parametrize("use", [safe_exc.sanitize, safe_exc.dumps, safe_exc.to_dict])
def test_finaliser_runs_once(use):
    gc.collect()
    Spilled.finalised, exc = 0, raised(Spilled())
    use(exc)
    gc.collect()
    assert Spilled.finalised == 0
    del exc
    gc.collect()
    assert Spilled.finalised == 1


def test_deepcopy_of_a_stand_in_keeps_identity_and_lambdas():
    class Local(Exception): ...

    got = through_dumps(Local())
    got.rows, got.key = [1], lambda row: row
    rows, duplicate = copy.deepcopy([got.rows, got])
    assert (type(duplicate), duplicate.key) == (type(got), got.key)
    assert duplicate.rows is rows is not got.rows


class Base(abc.ABC):
    @abc.abstractmethod
    def run(self): ...

    def fail(self):
        raise QuotaError("ann", limit=5)

    @classmethod
    def make(cls):
        return "base", cls

    @staticmethod
    def helper():
        return "base"


def test_decorated_class_leaves_method_resolution_as_it_was():
    @safe_exc.entrypoint
    class Guarded(Base): ...

    class Sibling(Base):
        run = property(lambda _: "sibling")
        make = classmethod(lambda cls: ("sibling", cls))
        helper = staticmethod(lambda: "sibling")

    class Both(Guarded, Sibling): ...

    assert (Both().run, Both.make(), Both.helper()) == ("sibling", ("sibling", Both), "sibling")
    assert (Guarded.make(), Guarded.helper()) == (("base", Guarded), "base")
    assert isinstance(inspect.getattr_static(Guarded, "helper"), staticmethod)
    for cls in (Both, pickle.loads(cloudpickle.dumps(Both))):
        error = caught(cls().fail)
        assert pickle.loads(pickle.dumps(error)).limit == 5
        assert frame_names(error)[-1] == "fail"


class CancelledError(QuotaError):
    """An order was cancelled."""


def test_only_pythons_own_cancellation_passes_untouched():
    @safe_exc.entrypoint
    def fail(exc):
        raise exc

    cancellation, own = concurrent.futures.CancelledError(), CancelledError("ann", limit=5)
    assert caught(fail, cancellation) is cancellation
    assert pickle.loads(pickle.dumps(caught(fail, own))).limit == 5


@pytest.mark.full
@isolated
def test_caught_error_hashes_as_it_did():
    import dask.base
    import joblib

    def hashes():
        exc = raised(ValueError("bad row"), rows=[1])
        return joblib.hash(exc), dask.base.tokenize(exc)

    before = hashes()
    safe_exc.install()
    assert hashes() == before


@pytest.mark.parametrize("module", [safe_exc, safe_exc.testing, integrations])
def test_every_public_name_has_its_source_and_type_hints(module):
    for name in module.__all__:
        obj = getattr(module, name)
        assert f" {name}" in inspect.getsource(obj)
        methods = [m for m in vars(obj).values() if inspect.isfunction(m)]
        for each in (obj, *(methods if isinstance(obj, type) else ())):
            assert isinstance(typing.get_type_hints(each), dict)


@isolated
def test_first_pickles_import_nothing_so_a_forked_child_cannot_wait_for_an_import():
    group = raised(ExceptionGroup("g", [caught(classic)]), lock=threading.Lock(), day=range(3))
    before = set(sys.modules)
    safe_exc.loads(safe_exc.dumps(group, locals=True))
    pickle.loads(pickle.dumps(caught(safe_exc.entrypoint(classic))))
    policy = safe_exc.Policy(redact=str.lower, max_bytes=3000)
    pickle.loads(pickle.dumps(integrations.wrap(group, policy=policy)))
    assert set(sys.modules) == before


def test_json_text_and_diagnose_load_on_first_use():
    source = """
import pickle, sys, safe_exc
def loaded():
    parts = "_cli", "_diagnose.report", "_json", "_text"
    return [part for part in parts if f"safe_exc.{part}" in sys.modules]
assert loaded() == [] and set(safe_exc.__all__) <= set(dir(safe_exc))
assert not hasattr(safe_exc, "to_json")
assert b"_json" not in pickle.dumps(safe_exc.to_dict) and loaded() == ["_json"]
from safe_exc import *
from safe_exc.integrations import *
assert loaded() == ["_diagnose.report", "_json", "_text"] and callable(to_stored_dict)
"""
    succeeds(python("-c", source))


@pytest.mark.full
def test_celery_worker_has_json_loaded_before_a_task_fails():
    source = """
import sys, celery.backends.base, safe_exc
safe_exc.entrypoint(lambda: None)
print(*sys.modules)
"""
    assert "safe_exc._json.write" in succeeds(python("-c", source)).split()


def late_error():
    global Late

    class Late(QuotaError): ...

    exc = raised(Late("ann", limit=5), lock=threading.Lock())
    exc.__cause__ = raised(KeyError(1))
    return exc


def assert_late(got):
    assert (type(got), got.limit, type(got.__cause__)) == (Late, 5, KeyError)
    assert frame_names(got)[-1] == "throw"


@isolated
def test_class_defined_after_install_crosses_queues_pipes_and_managers():
    safe_exc.install()
    exc, context = late_error(), multiprocessing.get_context(FASTEST)
    with context.Manager() as manager:
        for queue in (manager.Queue(), context.SimpleQueue(), context.Queue()):
            queue.put(exc)
            assert_late(queue.get())
    ours, theirs = context.Pipe()
    ours.send(exc)
    assert_late(theirs.recv())


@pytest.mark.parametrize("name", ["cloudpickle", pytest.param("dill", marks=pytest.mark.full)])
@isolated
def test_class_defined_after_install_crosses_other_picklers(name):
    safe_exc.install()
    assert_late(pickle.loads(__import__(name).dumps(late_error())))
