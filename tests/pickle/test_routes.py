"""What each kind of pickle holds: an engine's, a program's own, and one that nobody asked for."""

import importlib
import json
import pickle
import sys
import threading
import traceback
from multiprocessing.reduction import ForkingPickler

import cloudpickle
import pytest
import unaware
from helpers import ExceptionGroup, caught, elsewhere, frame_names, isolated, raised, text_of, throw
from sending import SECRET, assert_clean, refused, scrub

import safe_exc

SWITCH = {"SAFE_EXC": "1"}
FLEET = {**SWITCH, "SAFE_EXC_POLICY": '{"source": "line", "max_bytes": 1000000}'}
PICKLERS = pytest.mark.parametrize(
    "library", ["cloudpickle", pytest.param("dill", marks=pytest.mark.full)]
)


def log_in():
    literal = "k-literal"
    try:
        {}[literal[:0] + "hidden" + "-key"]
    except KeyError:
        raise PermissionError("refused") from None


def parts_in(data):
    parts = {"line": b"raise PermissionError", "function": b"k-literal", "context": b"hidden-key"}
    return {name for name, part in parts.items() if part in bytes(data)}


def plain_pickles():
    exc = caught(log_in)
    return pickle.dumps([exc, TimeoutError()]), repr(caught(pickle.dumps, exc.__traceback__))


@pytest.mark.parametrize("variables", [SWITCH, FLEET], ids=["alone", "with a policy"])
def test_plain_pickle_under_the_variable_is_as_bare(variables):
    assert elsewhere(plain_pickles, variables=variables) == elsewhere(plain_pickles)


def plain_pickles_with_tblib():
    importlib.import_module("tblib.pickling_support").install()
    exc = caught(log_in)
    return pickle.dumps([exc, exc.__traceback__])


def test_plain_pickle_under_the_variable_is_still_tblibs():
    ours = elsewhere(plain_pickles_with_tblib, variables=FLEET)
    assert ours == elsewhere(plain_pickles_with_tblib)


@isolated(variables=SWITCH)
def test_defaults_of_each_route():
    exc = caught(log_in)
    assert parts_in(ForkingPickler.dumps(exc)) == {"line", "function", "context"}
    assert parts_in(cloudpickle.dumps(exc)) == {"line"}
    assert parts_in(cloudpickle.dumps(exc.__traceback__)) == {"line"}
    assert parts_in(ForkingPickler.dumps(exc.__traceback__)) == {"line", "function"}
    for dumps in pickle.dumps, cloudpickle.dumps:
        assert parts_in(dumps(safe_exc.sanitize(exc))) == {"line", "context"}
        with safe_exc.install():
            assert parts_in(dumps(exc)) == {"line", "context"}
            assert parts_in(ForkingPickler.dumps(exc)) == {"line", "function", "context"}
        with safe_exc.install(policy=safe_exc.Policy(source="function")):
            assert parts_in(dumps(exc)) == {"line", "function", "context"}
    assert parts_in(pickle.dumps(exc)) == set()


def parts_in_a_plain_pickle():
    return parts_in(pickle.dumps(caught(log_in)))


@isolated(variables=SWITCH)
def test_worker_covers_plain_pickle_only_if_its_parent_does():
    assert unaware.in_executor("spawn", parts_in_a_plain_pickle) == set()
    safe_exc.install()
    assert unaware.in_executor("spawn", parts_in_a_plain_pickle) == {"line", "context"}


class Login(Exception):
    def __str__(self):
        return f"{self.args[0]} was refused"


class Slotted(Exception):
    __slots__ = ("later", "user")

    def __init__(self, user):
        super().__init__(user)
        self.user = user


class Reduces(Exception):
    def __reduce__(self):
        return Reduces, self.args


def local_class():
    class Local(Exception):
        key = SECRET

    return Local("local")


def causes():
    yield raised(ConnectionError(111, "refused"), headers={"Authorization": SECRET})
    yield raised(Login("ann", SECRET))
    yield raised(ValueError(threading.Thread(name="t", args=(SECRET,))))
    yield raised(local_class())
    yield caught(json.loads, f'["{SECRET}", ')
    yield caught((SECRET.encode() + b"\xff").decode)
    yield caught(open, "missing.csv")
    yield caught(compile, "1 +", "<rule>", "eval")
    yield raised(ExceptionGroup("all", [raised(KeyError("k"), word=SECRET)]), word=SECRET)


@PICKLERS
@pytest.mark.parametrize("variables", [SWITCH, FLEET], ids=["alone", "with a policy"])
def test_unasked_pickle_holds_of_a_cause_only_what_is_printed(library, variables):
    elsewhere(check_causes, library, variables=variables)


def check_causes(library):
    for cause in causes():
        exc = raised(unaware.LoginError("ann", "pw"))
        exc.__cause__, cause.__context__ = cause, raised(OSError("deeper"), word=SECRET)
        assert_clean(data := importlib.import_module(library).dumps(exc))
        got = pickle.loads(data)
        assert (text_of(got), type(got)) == (text_of(exc), unaware.LoginError)
        assert isinstance(got.__cause__, type(cause)) or "Local" in repr(cause)
        assert safe_exc.origin(got) is None


@PICKLERS
@isolated(variables=SWITCH)
def test_unasked_pickle_holds_the_values_that_the_bare_one_does(library):
    dumps = importlib.import_module(library).dumps
    slotted = raised(Slotted("ann"))
    slotted.later = SECRET
    assert_clean(data := dumps([slotted, raised(Reduces("r"), later=SECRET)]))
    got = pickle.loads(data)[0]
    assert (type(got), got.user, frame_names(got)[-1]) == (Slotted, "ann", "throw")

    rows, cause = [1], raised(KeyError("k"), row=7)
    exc = raised(RuntimeError("gave up"), rows=rows, orig=cause)
    exc.__cause__, cause.owner = cause, exc
    got, got_cause, got_rows = pickle.loads(dumps([exc, cause, rows]))
    assert (got.orig is got_cause, got.rows is got_rows, got_cause.owner is got) == (1, 1, 1)
    assert (got_cause.row, repr(got.__cause__)) == (7, "KeyError('k')")

    with safe_exc.integrations.unhooked():
        bare = dumps(Reduces("never raised"))
    assert dumps(Reduces("never raised")) == bare


@isolated(variables=SWITCH)
def test_unasked_pickle_of_a_long_chain_with_a_cycle():
    first = last = raised(KeyError(0))
    for number in range(1, 3000):
        cause, last = last, raised(KeyError(number))
        last.__cause__ = cause
    first.__cause__ = last
    got = pickle.loads(cloudpickle.dumps(last))
    assert "".join(traceback.format_exception_only(got.__cause__)) == "KeyError: 2998\n"
    assert len(safe_exc.to_dict(got)["exceptions"]) == 3000


@isolated
def test_entrypoints_policy_holds_in_a_plain_pickle_of_what_quotes_its_failure():
    failure = refused(redact=scrub)
    outer = caught(throw, RuntimeError(f"gave up: {failure}"))
    outer.__cause__ = failure
    assert_clean(pickle.dumps(outer))
    assert_clean(pickle.dumps(failure.__traceback__))
    assert "safe_exc" not in str(pickle.dumps(caught(sys.exit, 1)))
