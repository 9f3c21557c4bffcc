"""Samples of what travels by name: a sentinel, a reducer's function, a class and singletons.

python tests/stored_references.py FOLDER
"""

import json
import pickle
import sys
import types
from pathlib import Path

import stored

import safe_exc

UNSET = object()


class Busy(Exception):
    def __reduce__(self):
        return "BUSY"


BUSY = Busy("try later")


class Rebuilt(Exception):
    def __reduce__(self):
        return rebuild, (Rebuilt, *self.args)


def rebuild(cls, *args):
    exc = cls(*args)
    exc.rebuilt = True
    return exc


def write(folder):
    functions = stored.become_worker_1()
    sys.modules["gone"] = gone = types.ModuleType("gone")
    exec("class Only(KeyError):\n  def __reduce__(self): return 'ONLY'\nONLY = Only(1)", vars(gone))
    root = stored.catch("fail", Rebuilt("export"), functions)
    root.default, root.__context__ = UNSET, BUSY
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "failure.json").write_text(json.dumps(safe_exc.to_dict(root), indent=1))
    (folder / "failure.pickle").write_bytes(pickle.dumps(safe_exc.sanitize(root), 4))
    root.__cause__ = stored.catch("fail", gone.ONLY, functions)
    (folder / "failure.dumps").write_bytes(safe_exc.dumps(root, locals=True))


def check(folder):
    sealed = safe_exc.loads((folder / "failure.dumps").read_bytes())
    for root in sealed, pickle.loads((folder / "failure.pickle").read_bytes()):
        assert (type(root), root.args, root.rebuilt) == (Rebuilt, ("export",), True)
        assert root.default is UNSET
        assert root.__context__ is BUSY
    assert dict(sealed.__traceback__.tb_frame.f_locals) == {"exc": "Rebuilt('export')"}
    missing = sealed.__cause__
    assert (type(missing).__name__, missing.args) == ("Only", (1,))
    assert isinstance(missing, KeyError)
    assert missing.__traceback__.tb_lineno == 5
    from_json = safe_exc.from_dict(json.loads((folder / "failure.json").read_text()))
    assert (type(from_json), str(from_json.__context__)) == (Rebuilt, "try later")


if __name__ == "__main__":
    import stored_references  # The samples must not name __main__.

    stored_references.write(Path(sys.argv[1]))
