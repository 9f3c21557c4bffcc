"""Django's parallel test runner needs tblib, and stops at a failure that will not pickle."""

import pickle
import pkgutil
import sys
from typing import Any

from .. import Placeholder
from ..integrations import Patch, hook, ignore_errors, wrap
from ._shared import LoadsAs, forking_pickler, traceback_of


class _ExcInfo(tuple[Any, ...]):
    """Reads as what ``sys.exc_info()`` gave, and pickles as a parcel."""

    parcel: object

    def __reduce__(self) -> Any:
        parcel = self.parcel
        return tuple, ([LoadsAs(type, parcel), parcel, LoadsAs(getattr, parcel, "__traceback__")],)


def _exc_info(result: Any, test: Any, err: Any, *, log: bool) -> object:
    exc, frames = err[1], traceback_of(err[1])
    tb = err[2] or frames
    # The parent would hide unittest's own frames by their globals, which do not travel.
    with ignore_errors():
        tb = result._clean_tracebacks(err[0], exc, tb, test)
    labels = {"test": test.id(), "worker": sys.modules["django.test.runner"]._worker_id}
    info = _ExcInfo(err)
    try:
        BaseException.with_traceback(exc, tb)
        info.parcel = wrap(exc, forking_pickler(), labels=labels, log=log)
    finally:
        BaseException.with_traceback(exc, frames)
    return info


def _travels(value: object) -> bool:
    with ignore_errors():
        pickle.loads(pickle.dumps(value))
        return True
    return False


def _sendable(value: object) -> object:
    if _travels(value):
        return value
    return Placeholder(type(value).__qualname__, repr(value), "it cannot be pickled")


def _subtest(test: Any, subtest: Any) -> object:
    """If need be, one with the same name, and with none of the test's own state."""
    if _travels(subtest):
        return subtest
    no_message = "unittest.case:_subtest_msg_sentinel"
    message = _sendable(subtest._message)
    if subtest._message is pkgutil.resolve_name(no_message):
        message = LoadsAs(pkgutil.resolve_name, no_message)
    params = {name: _sendable(value) for name, value in subtest.params.items()}
    return LoadsAs(type(subtest), LoadsAs(type(test), test._testMethodName), message, params)


@hook("django", "django.test.runner")
def send(module: Any, patch: Patch) -> None:
    def add(original: Any, self: Any, test: Any, *args: Any) -> Any:
        *subtest, err = args
        if err is None:
            return original(self, test, *args)
        info = _exc_info(self, test, err, log=original.func.__name__ != "addExpectedFailure")
        ours = *(_subtest(test, each) for each in subtest), info
        # Django test-pickles what it is given, and records it as the end of an event.
        kind = getattr(test, "failureException", None) or AssertionError
        harmless = kind if issubclass(err[0], kind) else Exception, None, None
        original(self, test, *ours[:-1], harmless)
        self.events[-1] = (*self.events[-1][:-1], ours[-1])
        return None

    for name in ("addError", "addFailure", "addSubTest", "addExpectedFailure"):
        patch.around(module.RemoteTestResult, name, add, "self", "test")
