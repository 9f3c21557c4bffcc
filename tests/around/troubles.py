"""Values that will not pickle or will not load, and ways to read what the caller is told."""

import multiprocessing
import os
import sqlite3
import sys
import threading

from helpers import frame_names, text_of
from systems import FASTEST

QUICK, SPAWN = map(multiprocessing.get_context, (FASTEST, "spawn"))
SECRET = "hunter" + "2"
HEADING = "safe_exc: these parts will not pickle:"


class Client:
    def __init__(self):
        self.password = SECRET
        self.guard = threading.Lock()
        self.caches = {"orders": sqlite3.connect(":memory:", check_same_thread=False)}

    def __del__(self):
        self.caches["orders"].close()

    def fetch(self, row):
        return row


class NoLicenceError(Exception):
    def __init__(self, product, days):
        super().__init__(f"{product} expired {days} days ago")
        self.days = days


def check_licence(*_):
    raise NoLicenceError("the solver", 3)


class Loads:
    """Pickles, and calls `func` as it loads."""

    def __init__(self, func=check_licence, *args):
        self.call = func, args

    def __reduce__(self):
        return self.call


def charge(row=None, via=None):
    return "charged"


def connect(*_):
    return {"client": Client()}


def unloadable(*_):
    return [Loads()]


def from_a_notebook(source="def cell(*_): pass"):
    """Return something of ``__main__`` that no worker has."""
    exec(source, vars(sys.modules["__main__"]))
    return sys.modules["__main__"].cell


def fail_at_first(path, times):
    with open(path, "ab") as file:
        file.write(b".")
    if os.path.getsize(path) <= times:
        check_licence()


def hide(text):
    return text.replace(SECRET, "***")


def culprits(error):
    """Return the lines that name them, from the traceback as it prints. They must be there once."""
    text = text_of(error)
    assert text.count(HEADING) == 1, text
    lines = text.partition(HEADING)[2].partition("\n\n")[0].splitlines()
    return [line.strip() for line in lines if line.startswith("  ") and line[2] != " "]


def assert_blames_the_client(error, path, cls=TypeError):
    assert isinstance(error, cls), repr(error)
    assert culprits(error) == [
        f"{path}.guard (_thread.lock)",
        f"{path}.caches['orders'] (sqlite3.Connection)",
    ]
    assert "Create the lock in the worker" in text_of(error)


def assert_no_licence(error):
    assert (type(error), getattr(error, "days", None)) == (NoLicenceError, 3), text_of(error)
    assert frame_names(error)[-1] == "check_licence"
    assert f"{os.sep}safe_exc{os.sep}_" not in text_of(error) or sys.version_info < (3, 11)
