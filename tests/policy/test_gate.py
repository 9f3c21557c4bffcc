"""No codec can be reached but through the gate."""

import ast
import pickle
from pathlib import Path

import pytest
from helpers import caught, raised
from sending import EACH_PLACE, EACH_ROUTE, ROUTES, SECRET, assert_clean, log_in_with_a_literal

import safe_exc
from safe_exc._policy.gate import Gate

PACKAGE = Path(safe_exc.__file__).parent
CODECS = sorted([*PACKAGE.glob("_pickle/*.py"), *PACKAGE.glob("_json/*.py")])


def tighten_the_gate(monkeypatch):
    """With no policy, so that a secret can only vanish by passing here."""
    real = Gate.apply

    def apply(self, record, exc):
        record = real(self, record, exc)
        record.frames = None
        (record.attributes or {}).pop("word", None)
        return record

    monkeypatch.setattr(Gate, "apply", apply)
    monkeypatch.setattr("safe_exc._policy.gate.MAX_PLAIN_CHAIN", 0)  # Close its short way too.


@EACH_ROUTE
@EACH_PLACE
def test_every_record_passes_the_gate(write, read, put, find, monkeypatch):
    exc = put(raised(PermissionError("refused"), word=SECRET))
    assert SECRET.encode() in write(exc)
    tighten_the_gate(monkeypatch)
    assert_clean(data := write(exc))
    assert str(find(read(data))) == "refused"


@pytest.mark.parametrize("route", ["dumps", "parcel", "executor", "pickle", "cloudpickle"])
def test_every_traceback_passes_the_gate(route, monkeypatch):
    tb, write = caught(log_in_with_a_literal).__traceback__, ROUTES[route][0]
    exc = raised(RuntimeError("gave up"), first_try=[tb])
    with safe_exc.install():
        assert SECRET.encode() in write(exc)
        assert SECRET.encode() in pickle.dumps(tb)
        tighten_the_gate(monkeypatch)
        assert_clean(write(exc) + pickle.dumps(tb))


@pytest.mark.parametrize("path", CODECS, ids=lambda path: f"{path.parent.name}.{path.stem}")
def test_no_codec_can_make_a_record_from_a_live_failure(path):
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    imported = {alias.name for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names}
    assert not imported & {"capture", "capture_one", "capture_local", "stack_of", "Graph"}
