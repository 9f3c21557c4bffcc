"""Corners where a program counts on what the bare pickle does."""

import concurrent.futures
import functools
import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
from helpers import import_source, installed_pickle, raised, through_dumps

import safe_exc

CURSOR = (row for row in ())
UNSET = object()
WRITERS = pytest.mark.parametrize(
    ("write", "read"), [(installed_pickle, pickle.loads), (safe_exc.dumps, safe_exc.loads)]
)


class Writer(pickle.Pickler):
    def persistent_id(self, obj):
        return "cursor" if obj is CURSOR else None


class Reader(pickle.Unpickler):
    def persistent_load(self, key):
        return CURSOR


def over_several_lines(pickler, exc):
    # fmt: off
    list(
        map(pickler.dump, [exc])
    )
    # fmt: on


def through_a_partial(pickler, exc):
    write = functools.partial(Writer.dump, pickler)
    write(exc)


def in_an_executor(pickler, exc):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(pickler.dump, exc).result()


def beside_the_plain_pickler(pickler, exc):
    return pickle.dumps(None), {"save": pickler.dump}["save"](exc)


@pytest.mark.parametrize(
    "save", [over_several_lines, through_a_partial, in_an_executor, beside_the_plain_pickler]
)
def test_pickler_keeps_its_persistent_id_however_it_is_called(save):
    file = io.BytesIO()
    with safe_exc.install():
        save(Writer(file), raised(ValueError(), cursor=CURSOR))
    assert Reader(io.BytesIO(file.getvalue())).load().cursor is CURSOR


class SettingError(Exception):
    pass


def test_default_persistent_id_does_not_count_as_one():
    with safe_exc.install():
        data = bytes(ForkingPickler.dumps(raised(SettingError(), default=UNSET)))
    assert pickle.loads(data).default is UNSET


DECLINED = """
class Declined(Exception):
    def __init__(self, code):
        super().__init__(code)
        self.code = code
"""


@WRITERS
def test_newer_class_gets_what_its_constructor_sets(write, read, tmp_path):
    exc = raised(import_source(tmp_path, "shop", DECLINED).Declined(402))
    exc.code = 403
    data = write(exc)
    import_source(tmp_path, "shop", DECLINED + "        self.retryable = False\n")
    assert vars(read(data)) == {"code": 403, "retryable": False}
    del sys.modules["shop"]


class Lending(Exception):
    """Its state leaves out what the constructor sets, as the bare pickle calls that."""

    def __init__(self, inner):
        self.inner = inner

    def __getstate__(self):
        return {}

    def __str__(self):
        return f"around {self.inner}"


@WRITERS
def test_attribute_that_only_the_constructor_sets(write, read):
    got = read(write(raised(Lending("the core"))))
    assert (type(got), got.inner, str(got)) == (Lending, "the core", "around the core")


class Job:
    def __setstate__(self, state):
        self.summary = f"failed: {state['error']}"


@WRITERS
def test_value_that_reads_its_exception_while_it_loads(write, read):
    job = Job()
    job.error = raised(ValueError("bad row"), job=job)
    assert read(write(job.error)).job.summary == "failed: bad row"


def test_protocol_0_stays_ascii():
    exc = raised(ValueError("bad row"), rows=[Job, 1.5])
    exc.__cause__ = raised(KeyError("price"), job=Job())
    got = pickle.loads(installed_pickle(exc, protocol=0).decode("ascii").encode())
    assert (got.rows, type(got.__cause__.job)) == ([Job, 1.5], Job)


class Versioned(Exception):
    def __reduce_ex__(self, protocol):
        return Versioned, self.args, {"protocol": protocol}


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_class_that_asks_for_the_protocol_is_told_the_true_one(protocol):
    safe_exc.sanitize(raised(Versioned()))
    assert pickle.loads(pickle.dumps(Versioned(), protocol)).protocol == protocol


def test_received_failures_share_no_locals():
    one, other = (through_dumps(raised(ValueError(n))) for n in range(2))
    one.__traceback__.tb_frame.f_locals["customer"] = "ann"
    assert "customer" not in other.__traceback__.tb_frame.f_locals


@pytest.mark.full
def test_yaml_writes_what_it_wrote():
    import yaml

    exc = raised(ValueError("bad row"), row=7)
    bare = yaml.dump(exc)
    with safe_exc.install():
        assert yaml.dump(exc) == bare


def test_exception_that_was_never_raised_is_rescued_if_the_bare_pickle_would_fail():
    exc = ValueError("m")
    exc.cursor, exc.rows = CURSOR, 12
    received = pickle.loads(installed_pickle(exc))
    assert (type(received.cursor), received.rows) == (safe_exc.Placeholder, 12)
