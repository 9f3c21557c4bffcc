"""Write failures that hold what only this system has, or check that a folder of them opens whole.

python tests/stored_systems.py write FOLDER
python tests/stored_systems.py check FOLDER...
"""

import json
import os
import pathlib
import pickle
import signal
import sys
import traceback
from concurrent.futures.process import _ExceptionWithTraceback
from multiprocessing.reduction import ForkingPickler

import stored
from helpers import ExceptionGroup, caught, debug
from systems import WINDOWS

import safe_exc

SHARD = "data/a.csv"


def write(folder):
    functions, path = stored.become_worker_1(), pathlib.Path(SHARD)
    missing = caught(os.stat, "absent/b.csv").with_traceback(None)
    holder = KeyError("shard")
    holder.sources = {"all": [path]}
    # Only one system has SIGKILL. Python 3.10 would pickle nothing but its name.
    holder.signal = (signal.Signals if sys.version_info >= (3, 11) else int)(21 if WINDOWS else 9)
    members = [missing, holder, OSError(2, "gone", path), stored.StepError([path])]
    root = stored.catch("fail", ExceptionGroup("batch", members), functions)
    root.__cause__ = RuntimeError(missing)
    sent = {"windows": WINDOWS, "messages": [*map(str, members)]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "sent.json").write_bytes(json.dumps(sent, indent=1).encode())
    (folder / "failure.json").write_bytes(json.dumps(safe_exc.to_dict(root), indent=1).encode())
    (folder / "failure.dumps").write_bytes(safe_exc.dumps(root))
    (folder / "missing.log").write_text("".join(traceback.format_exception(missing)))
    with safe_exc.install():
        wrapped = _ExceptionWithTraceback(root, root.__traceback__)
        (folder / "executor").write_bytes(ForkingPickler.dumps(wrapped, 4))


def check(folder):
    sent = json.loads((folder / "sent.json").read_text())
    received = [
        safe_exc.loads((folder / "failure.dumps").read_bytes()),
        safe_exc.from_dict(json.loads((folder / "failure.json").read_text())),
        pickle.loads((folder / "executor").read_bytes()),
    ]
    for root in received:
        check_one(root, sent)
        check_one(safe_exc.loads(safe_exc.dumps(root)), sent)
        check_one(safe_exc.from_dict(safe_exc.to_dict(root)), sent)
        assert "-> raise exc" in debug(root)
    header = "Traceback (most recent call last):\n"
    text = f'{header}  File "job.py", line 1, in f\n{(folder / "missing.log").read_text()}'
    check_missing(safe_exc.from_text(text), sent)


def check_one(root, sent):
    assert [*map(str, root.exceptions)] == sent["messages"]
    assert str(root.__cause__) == sent["messages"][0]
    missing, holder, gone, failed = root.exceptions
    check_missing(missing, sent)
    pure = pathlib.PureWindowsPath if sent["windows"] else pathlib.PurePosixPath
    expected = (pathlib.Path if sent["windows"] == WINDOWS else pure)(SHARD)
    for path in *holder.sources["all"], gone.filename, *failed.args[0]:
        assert (type(path), path) == (type(expected), expected)
    assert type(holder) is KeyError  # Its message shows no path.
    assert holder.signal == (21 if sent["windows"] else 9)
    assert isinstance(gone, FileNotFoundError)
    assert isinstance(failed, stored.StepError)


def check_missing(error, sent):
    assert isinstance(error, FileNotFoundError)
    assert (str(error), error.errno, error.filename) == (sent["messages"][0], 2, "absent/b.csv")
    assert getattr(error, "winerror", None) == (3 if sent["windows"] else None)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        {"write": write, "check": check}[sys.argv[1]](pathlib.Path(name))
