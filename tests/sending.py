"""Every route by which a failure leaves a process, and every place in which it can lie."""

import concurrent.futures.process
import dataclasses
import dis
import inspect
import io
import json
import pickle
import sys
import threading
import traceback
import warnings
from multiprocessing.reduction import ForkingPickler

import cloudpickle
import pytest
from helpers import ExceptionGroup, caught, raised, text_of

import safe_exc
from safe_exc import Policy, integrations

# Joined, so that no line of source holds it by accident.
SECRET = "hunter" + "2x9"


def scrub(text):
    return text.replace(SECRET, "[gone]")


def guarded(func, **fields):
    return safe_exc.entrypoint(func, policy=Policy(**fields))


def dump(pickler, obj):
    file = io.BytesIO()
    instance = pickler(file)
    instance.dump(obj)
    return file.getvalue()


def _hooked(write):
    """For a route that takes no policy, and needs the hooks."""

    def route(exc, policy=None):
        with safe_exc.install(policy=policy):
            return bytes(write(exc))

    return route


def _from_json(data):
    return safe_exc.from_dict(json.loads(data))


def _as_an_executor_does(exc):
    frames = exc.__traceback__
    try:
        return ForkingPickler.dumps(concurrent.futures.process._ExceptionWithTraceback(exc, frames))
    finally:
        exc.__traceback__ = frames


def _beside_its_text(exc, policy=None):
    with safe_exc.install(policy=policy):
        parcel = integrations.wrap(exc, cloudpickle.CloudPickler, bare_chain=True)
        return pickle.dumps((parcel, parcel.traceback(), integrations.redact(exc, text_of(exc))))


# How to write a failure, perhaps under one more policy, and how to read it.
ROUTES = {
    "dumps": (lambda exc, policy=None: safe_exc.dumps(exc, policy=policy), safe_exc.loads),
    "to_dict": (
        lambda exc, policy=None: json.dumps(safe_exc.to_dict(exc, policy=policy)).encode(),
        _from_json,
    ),
    "stored json": (
        lambda exc, policy=None: json.dumps(
            integrations.to_stored_dict(exc, policy=policy)
        ).encode(),
        _from_json,
    ),
    "parcel": (
        lambda exc, policy=None: pickle.dumps(integrations.wrap(exc, policy=policy)),
        pickle.loads,
    ),
    "parcel and text": (_beside_its_text, lambda data: pickle.loads(data)[0]),
    "executor": (_hooked(_as_an_executor_does), pickle.loads),
    "pickle": (_hooked(pickle.dumps), pickle.loads),
    "pickle in Python": (_hooked(lambda exc: dump(pickle._Pickler, exc)), pickle.loads),
    "sanitize": (_hooked(lambda exc: pickle.dumps(safe_exc.sanitize(exc))), pickle.loads),
    "cloudpickle": (_hooked(cloudpickle.dumps), pickle.loads),
    "queue": (_hooked(ForkingPickler.dumps), pickle.loads),
}
EACH_ROUTE = pytest.mark.parametrize(("write", "read"), ROUTES.values(), ids=list(ROUTES))


@dataclasses.dataclass
class Task:
    error: BaseException


def _linked(name, exc):
    holder = raised(RuntimeError("gave up"))
    setattr(holder, name, exc)
    return holder


# How to put a failure into another, and how to find it there again.
PLACES = {
    "root": (lambda exc: exc, lambda got: got),
    "cause": (lambda exc: _linked("__cause__", exc), lambda got: got.__cause__),
    "context": (lambda exc: _linked("__context__", exc), lambda got: got.__context__),
    "member": (
        lambda exc: raised(ExceptionGroup("batch", [KeyError(1), exc])),
        lambda got: got.exceptions[1],
    ),
    "attribute": (lambda exc: _linked("last", exc), lambda got: got.last),
    "args": (lambda exc: raised(RuntimeError("gave up", exc)), lambda got: got.args[1]),
    "container": (
        lambda exc: raised(RuntimeError("gave up"), tries={"all": [exc]}, lock=threading.Lock()),
        lambda got: got.tries["all"][0],
    ),
    "object": (
        lambda exc: _linked("task", Task(exc)),
        lambda got: got.task.error,
    ),
    "value of a cause": (
        lambda exc: _linked("__cause__", _linked("last", exc)),
        lambda got: got.__cause__.last,
    ),
}
EACH_PLACE = pytest.mark.parametrize(("put", "find"), PLACES.values(), ids=list(PLACES))


def log_in():
    raise PermissionError(f"{SECRET} was refused")


def log_in_with_a_literal():
    raise PermissionError(len("hunter2x9"))


def refused(**fields):
    """The failure of an entrypoint with this policy."""
    return caught(guarded(log_in, **fields))


def assert_clean(data):
    assert SECRET.encode() not in data


_PACKAGE = safe_exc.__path__[0]
# These undo what an earlier call at the same depth did, so they cannot run out of stack.
_CLEAN_UPS = ("__enter__", "__exit__", "__del__", "close", "release", "reset")


class Fault:
    """Within its block, counts the calls that safe_exc makes, and raises `error` at one of them."""

    def __init__(self, position, error=RuntimeError):
        self.position, self.error = position, error
        self.calls, self.where = 0, None

    def __enter__(self):
        self._warnings = warnings.catch_warnings()
        self._warnings.__enter__()
        warnings.simplefilter("ignore")
        sys.setprofile(self._watch)
        return self

    def __exit__(self, *_):
        sys.setprofile(None)
        self._warnings.__exit__()

    def _watch(self, frame, event, function):
        code = frame.f_code
        if event == "c_call":
            counts = getattr(function, "__name__", "") not in _CLEAN_UPS
            # Python 3.12 and 3.13 free `items` twice if a profiler raises at ``builtin(*items)``.
            counts &= code.co_code[frame.f_lasti] != dis.opmap["CALL_FUNCTION_EX"]
        else:
            counts = event == "call" and not code.co_flags & inspect.CO_GENERATOR
        if counts and code.co_filename.startswith(_PACKAGE) and code.co_name not in _CLEAN_UPS:
            self.calls += 1
            if self.calls == self.position:
                self.where = [(f.f_code.co_name, n) for f, n in traceback.walk_stack(frame)][:6]
                raise self.error("an injected fault")
