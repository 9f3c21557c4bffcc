"""A receiver without safe_exc gets at least what plain pickle gave it."""

import json
import pickle
import pickletools
import subprocess
import threading

import pytest
from failures import QuotaError
from helpers import ExceptionGroup, caught, installed_pickle, raised, without_safe_exc

import safe_exc
from safe_exc import integrations

WRITERS = pytest.mark.parametrize(
    "write",
    [
        installed_pickle,
        lambda exc: installed_pickle(exc, protocol=0),
        lambda exc: pickle.dumps(safe_exc.sanitize(exc)),
        lambda exc: pickle.dumps(integrations.wrap(exc)),
        lambda exc: pickle.dumps(integrations.wrap(exc, bare_chain=True)),
    ],
    ids=["install", "protocol 0", "sanitize", "engine", "engine with chain"],
)


def chained():
    exc = raised(ValueError("top"), rows=[1, 2], reason=KeyError("held"))
    exc.__cause__ = raised(OSError("cause"), lock=threading.Lock())
    return exc


def holding_itself():
    exc = raised(ValueError("top"))
    exc.job = {"error": exc}
    return exc


@WRITERS
@pytest.mark.parametrize(
    ("make", "expression"),
    [
        (lambda: caught(int, "twelve"), "got"),
        (lambda: caught(open, "missing/a"), "got, got.errno, got.filename"),
        (lambda: caught(json.loads, "[1, }"), "got, got.pos, got.doc"),
        (lambda: caught(b"\xff".decode), "got, got.start"),
        (lambda: caught(compile, "1 +", "f.py", "exec"), "got.lineno, got.text"),
        (lambda: caught(__import__, "not_installed"), "got, got.name"),
        (lambda: raised(subprocess.CalledProcessError(2, ["make"], b"out")), "got, got.output"),
        (lambda: raised(ExceptionGroup("two", [caught(int, "x"), KeyError(1)])), "got"),
        (chained, "got, got.rows, got.reason"),
        (holding_itself, "got, got.job['error'] is got"),
    ],
    ids=range(10),
)
def test_it_gets_what_the_bare_pickle_gave(write, make, expression):
    bare = eval(expression, {"got": pickle.loads(pickle.dumps(make()))})
    assert repr(eval(expression, {"got": without_safe_exc(write(make()))})) == repr(bare)


@WRITERS
def test_where_the_bare_pickle_failed_it_gets_the_class_name_and_message(write):
    got = without_safe_exc(write(raised(QuotaError("ann", limit=5))))
    assert repr(got) == "Exception('failures.QuotaError: ann is over 5')"


@WRITERS
def test_value_that_cannot_travel_arrives_as_text(write):
    got = without_safe_exc(write(raised(ValueError("x"), rows=(row for row in ()), row=7)))
    assert (type(got), got.row) == (ValueError, 7)
    assert "generator" in got.rows


@WRITERS
def test_no_pickle_has_eval_or_exec(write):
    data = write(chained())
    assert list(pickletools.genops(data))
    assert b"eval" not in data
    assert b"exec" not in data
