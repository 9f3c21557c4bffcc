"""Write one failure in every stored form, or check that a folder of them opens whole.

python tests/stored.py write FOLDER
python tests/stored.py check FOLDER...
"""

import datetime
import json
import linecache
import os
import pickle
import socket
import sys
import threading
import traceback
import types
from pathlib import Path

from failures import LoadsBadly, QuotaError, Reducing
from helpers import ExceptionGroup, caught
from systems import WINDOWS

import safe_exc

# Compiled under a made-up name, so that the samples hold no real path.
NAME = "/srv/app/batch.py"
SOURCE = """\
def load(row):
    return 1 + row["größe"]

def fail(exc):
    raise exc
"""


class StepError(Exception):
    """It prints by its own code, which is the same on every Python."""

    def __str__(self):
        return f"the step {self.args[0]} failed"


def catch(name, arg, functions):
    exc = caught(functions[name], arg)
    return exc.with_traceback(exc.__traceback__.tb_next)


def become_worker_1():
    """Give this process a made-up host name, and return the functions of a made-up file."""
    if WINDOWS:
        socket.gethostname = lambda: "worker-1"
    else:
        real = os.uname()
        os.uname = lambda: os.uname_result((real[0], "worker-1", *real[2:]))
    linecache.cache[NAME] = 0, None, SOURCE.splitlines(keepends=True), NAME
    functions = {"__name__": "batch"}
    exec(compile(SOURCE, NAME, "exec"), functions)
    return functions


def write(folder):
    class Local(PermissionError):
        pass

    functions = become_worker_1()
    simple = catch("load", {}, functions)
    quota = catch("fail", QuotaError("ann", limit=5), functions)
    quota.__cause__, quota.__notes__ = simple, ["row 12"]
    quota.job = {"error": quota, "day": datetime.date(2026, 1, 2), "ids": (1, b"x")}
    quota.lost = types.SimpleNamespace(held=(n for n in ()))
    members = [quota, Local(13, "denied", "a.txt"), Reducing("export"), OSError(threading.Lock())]
    root = catch("fail", ExceptionGroup("batch", members), functions)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "failure.json").write_text(json.dumps(safe_exc.to_dict(root, locals=False), indent=1))
    with safe_exc.install():
        (folder / "failure.pickle").write_bytes(pickle.dumps(root, 4))
        (folder / "exc_info.pickle").write_bytes(pickle.dumps((simple, simple.__traceback__), 2))
    root.bad = LoadsBadly()
    (folder / "failure.dumps").write_bytes(safe_exc.dumps(root))


def check(folder):
    sealed = safe_exc.loads((folder / "failure.dumps").read_bytes())
    plain = pickle.loads((folder / "failure.pickle").read_bytes())
    from_json = safe_exc.from_dict(json.loads((folder / "failure.json").read_text()))
    for root in (sealed, plain, from_json):
        assert (type(root), root.message) == (ExceptionGroup, "batch")
        assert safe_exc.origin(root).host == "worker-1"
        quota, local, reducing, pinned = root.exceptions
        assert (type(quota), str(quota), quota.limit) == (QuotaError, "ann is over 5", 5)
        assert quota.__notes__ == ["row 12"]
        assert quota.job == {"error": quota, "day": datetime.date(2026, 1, 2), "ids": (1, b"x")}
        assert isinstance(local, PermissionError)
        assert (type(local).__name__, local.filename) == ("Local", "a.txt")
        assert (type(reducing), reducing.job) == (Reducing, "export")
        assert str(pinned).startswith("<unlocked _thread.lock")
        check_frames(quota.__cause__.__traceback__, folder)
    assert sealed.bad.type_name == "failures.LoadsBadly"
    assert sealed.bad.value_repr == ("LoadsBadly()" if folder.name.startswith("v1") else None)
    assert plain.exceptions[0].lost.held.type_name == "generator"
    simple, tb = pickle.loads((folder / "exc_info.pickle").read_bytes())
    assert (type(simple), simple.args) == (KeyError, ("größe",))
    check_frames(simple.__traceback__, folder)
    check_frames(tb, folder)


def check_frames(tb, folder):
    (frame,) = traceback.extract_tb(tb)
    assert tuple(frame) == (NAME, 2, "load", 'return 1 + row["größe"]')
    if sys.version_info >= (3, 11) and not folder.name.endswith("3.10"):
        assert (frame.colno, frame.end_colno) == (15, 29)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        {"write": write, "check": check}[sys.argv[1]](Path(name))
