"""``pack_text`` and ``unpack_text``, and the other helpers for a new integration."""

import base64
import json
import os
import pickle
import random
import subprocess
import zlib

import pytest
from failures import FAILURES, QuotaError
from helpers import (
    caught,
    frame_names,
    isolated,
    printed,
    python,
    raised,
    succeeds,
    text_of,
    through_json,
    without_safe_exc,
)

import safe_exc
from safe_exc import Policy
from safe_exc._model import capture
from safe_exc.integrations import (
    also_caught_as,
    keep_chain,
    pack_text,
    restore_chain,
    unpack_text,
    with_switch,
)

START = "\n[safe_exc: the same failure as data] "


@pytest.mark.parametrize("name", FAILURES)
def test_failure_arrives_as_it_does_through_json(name):
    exc = caught(FAILURES[name][0])
    got, text = unpack_text(pack_text(exc, "the engine's text"))
    assert (text, frame_names(got)[0]) == ("the engine's text", "<worker>")
    BaseException.with_traceback(got, got.__traceback__.tb_next)
    assert printed(got) == printed(through_json(exc))


@pytest.mark.parametrize("own", ["", "one line", "two\nlines\n", "größe \udc80\n\n"])
@pytest.mark.parametrize("form", ["{0}", "Job failed: {0} }} at Task.run\nCaused by: {0}"])
def test_the_text_comes_back_as_it_was(own, form):
    packed = pack_text(raised(KeyError("k")), own, labels={"job": 7})
    got, text = unpack_text(form.format(packed))
    assert (repr(got), safe_exc.origin(got).labels) == ("KeyError('k')", {"job": 7})
    assert (text, packed.startswith(own.removesuffix("\n"))) == (form.format(own), True)


def test_a_message_that_quotes_such_a_line_stays_text():
    exc = raised(ValueError(pack_text(KeyError("forged"), "row 7")))
    got, text = unpack_text(pack_text(exc, text_of(exc)))
    assert (type(got), str(got), text) == (ValueError, str(exc), text_of(exc))


def test_a_log_parser_keeps_the_line_out_of_the_message():
    exc = raised(ValueError("bad row"))
    assert str(safe_exc.from_text(pack_text(exc, text_of(exc)))) == "bad row"


def bomb():
    document = json.dumps(safe_exc.to_dict(ValueError("x" * 10**7))).encode()
    return json.dumps(base64.b64encode(zlib.compress(document)).decode())


@pytest.mark.parametrize(
    "make",
    [
        lambda: "no failure here",
        lambda: pack_text(raised(KeyError()), "cut short")[:-20],
        lambda: f"{START}[1]",
        lambda: f'{START}"not base64"',
        lambda: START + "[" * 10**6,
        lambda: START + bomb(),
    ],
)
def test_text_with_no_sound_failure_is_left_alone(make):
    assert unpack_text(text := make()) == (None, text)


def test_the_line_is_bounded():
    noise = random.Random(1).randbytes(10**6).hex()
    packed = pack_text(raised(QuotaError("ann", limit=5), blob=noise), "")
    got = unpack_text(packed)[0]
    assert (len(packed) <= 100_000, type(got), got.limit) == (True, QuotaError, 5)
    assert len(pack_text(raised(KeyError(noise)), "", policy=Policy(max_bytes=2000))) < 2100
    assert len(pack_text(raised(KeyError(noise)), "", policy=Policy(max_bytes=10**8))) <= 100_000


def test_a_runaway_recursion_arrives_whole():
    def recurse():
        recurse()

    exc = caught(recurse)
    assert frame_names(unpack_text(pack_text(exc, ""))[0])[1:] == frame_names(exc)


def test_policy_covers_the_text_and_the_line():
    exc = raised(PermissionError("ann gave pw" + "1"))
    policy = Policy(redact=lambda text: text.replace("pw1", "***"), frames=False)
    packed = pack_text(exc, text_of(exc), policy=policy)
    assert ("pw1" in packed, "throw" in packed) == (False, False)
    assert str(unpack_text(packed)[0]) == "ann gave ***"


def test_a_fault_leaves_the_engines_text_or_fails_closed(monkeypatch):
    exc = raised(KeyError("pw1"))
    monkeypatch.setattr(capture, "read_state", None)
    assert pack_text(exc, "KeyError: pw1") == "KeyError: pw1"
    with pytest.warns(RuntimeWarning):
        packed = pack_text(exc, "KeyError: pw1", policy=Policy(redact=lambda _: "***"))
    assert ("pw1" in packed, "withheld" in packed) == (False, True)


def test_wrong_arguments_are_named():
    assert "but got bytes" in str(caught(unpack_text, b""))
    assert "but got NoneType" in str(caught(pack_text, KeyError(), None))
    assert "pack_text" in str(caught(pack_text, "text", KeyError()))


def test_chain_comes_back_after_raise_from_none():
    exc = raised(ValueError())
    exc.__cause__ = cause = KeyError()
    for _ in range(2):
        keep_chain(exc)
        exc.__cause__ = None
    restore_chain(exc), restore_chain(exc)
    assert (exc.__cause__, vars(exc)) == (cause, {})


def test_copy_has_the_fields_of_the_librarys_error():
    exc = raised(KeyError("k"), cmd="the task's own")
    both = also_caught_as(exc, subprocess.CalledProcessError(3, "ls"))
    assert isinstance(both, subprocess.CalledProcessError)
    assert (both.returncode, both.cmd, both.stdout, str(both)) == (3, "the task's own", None, "'k'")
    assert also_caught_as(exc, OSError(28, "full")).errno == 28
    assert vars(exc) == {"cmd": "the task's own"}


LOAD = """
import pickle, sys
work = pickle.load(sys.stdin.buffer)
status = sys.modules.get("safe_exc") and sys.modules["safe_exc"].status()
print(work, status and status.installed and status.policy.frames)
"""


def test_switch_reaches_a_worker_that_inherits_nothing():
    code = "import pickle, sys; from safe_exc.integrations import with_switch as w; "
    code += "print(pickle.dumps(w('work')).hex(), pickle.dumps(w('work', only_with='JOB')).hex())"
    variables = {"SAFE_EXC": "1", "SAFE_EXC_POLICY": '{"frames": false}'}
    always, in_a_job = map(bytes.fromhex, succeeds(python("-c", code, variables=variables)).split())
    assert succeeds(python("-c", LOAD, stdin=always)) == "work False\n"
    assert succeeds(python("-c", LOAD, stdin=in_a_job)) == "work None\n"
    assert succeeds(python("-c", LOAD, stdin=in_a_job, variables={"JOB": "1"})) == "work False\n"
    assert without_safe_exc(always) == "work"


@isolated
def test_with_nothing_installed_there_is_no_switch_and_the_environment_never_travels():
    assert with_switch(work := object()) is work
    os.environ["JOB"] = "a value"
    safe_exc.install()
    assert b"a value" not in pickle.dumps(with_switch("work", only_with="JOB"))


WORKER = """
import safe_exc
from safe_exc.integrations import hook

def report():
    return "bare"

@hook("tiny", "tiny_worker")
def send(module, patch):
    patch.around(module, "report", lambda original: "hooked")

with safe_exc.install():
    print(report())
print(report())
"""


def test_a_hook_finds_its_module_under_python_m(tmp_path):
    (tmp_path / "tiny_worker.py").write_text(WORKER)
    assert succeeds(python("-m", "tiny_worker", cwd=tmp_path)) == "hooked\nbare\n"
