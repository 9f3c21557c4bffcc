"""The ``<worker>`` frame, on a failure that a real worker has sent."""

import functools
import io
import json
import linecache
import multiprocessing
import os
import pickle
import sys
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest
from helpers import (
    ExceptionGroup,
    caught,
    debug,
    frame_names,
    isolated,
    python,
    raised,
    succeeds,
    text_of,
    through_dumps,
    through_json,
    through_pickle,
)

import safe_exc
from safe_exc import Policy
from safe_exc.integrations import mark_worker, redact, wrap


def parse_row():
    raise ValueError("bad row")


def from_a_worker(task=parse_row):
    context = multiprocessing.get_context("spawn")
    with safe_exc.install(), ProcessPoolExecutor(1, context) as pool:
        return caught(pool.submit(task).result, 60)


def relay():
    raise from_a_worker()


def hop(exc, **options):
    return pickle.loads(pickle.dumps(wrap(exc, **options)))


def marks(exc):
    return [f.line for f in traceback.extract_tb(exc.__traceback__) if f.filename == "<worker>"]


def line_of(exc, task="parse_row"):
    origin = safe_exc.origin(exc)
    return f"Ran on {origin.host}, pid {origin.pid} (task={task})"


@pytest.fixture(scope="module")
def two():
    return from_a_worker(), from_a_worker()


def test_it_lies_between_the_callers_frames_and_the_workers(two):
    names = frame_names(two[0])
    assert names[names.index("<worker>") - 1 :] == [
        *("__get_result", "<worker>", "_process_worker", "parse_row")
    ]


def test_each_failure_keeps_its_own_line(two):
    assert line_of(two[0]) != line_of(two[1])
    assert [marks(exc) for exc in two] == [[line_of(exc)] for exc in two]
    text = text_of(ExceptionGroup("both", two))
    assert 0 < text.index(line_of(two[0])) < text.index(line_of(two[1]))


def test_threads_that_print_at_once_get_their_own_lines(two):
    seen = [set(), set()]

    def read(n):
        seen[n].update(line for _ in range(300) for line in marks(two[n]))

    threads = [threading.Thread(target=read, args=(n,)) for n in (0, 1)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    finally:
        sys.setswitchinterval(interval)
    assert seen == [{line_of(exc)} for exc in two]


def test_alike_failures_stay_one_kind(two):
    places = {tuple(f[:3] for f in traceback.extract_tb(exc.__traceback__)) for exc in two}
    same = *two, safe_exc.from_text(text_of(two[0])), through_dumps(two[0])
    assert (len(places), len(set(map(safe_exc.fingerprint, same)))) == (1, 1)


def test_a_plain_name_gets_nobodys_line_and_cannot_hide_one():
    linecache.cache["<worker>"] = (1, None, ["left by another library\n"], "<worker>")
    got = hop(raised(KeyError()))
    assert (marks(got), linecache.getline("<worker>", 1)) == ([line_of(got)[:-17]], "")


@pytest.mark.parametrize(
    "send", [through_dumps, through_json, through_pickle, functools.partial(hop, stored=True)]
)
def test_it_is_not_stored(two, send):
    assert frame_names(send(two[0])) == [n for n in frame_names(two[0]) if n != "<worker>"]


def test_a_users_own_code_of_that_file_name_is_no_mark():
    exc = caught(exec, compile("1 / 0", "<worker>", "exec"))
    assert frame_names(through_dumps(exc)) == ["caught", "<module>"]


def test_each_hop_has_its_own():
    got = from_a_worker(relay)
    outer, inner = marks(got)
    assert (outer.endswith("(task=relay)"), inner) == (True, line_of(got))
    assert outer.split()[4] not in (str(os.getpid()), inner.split()[4])
    names = frame_names(got)
    assert names.index("<worker>") < names.index("relay") < len(names) - 3


def test_a_process_that_only_passes_it_on_adds_none():
    assert len(marks(hop(hop(raised(KeyError()))))) == 1


@pytest.mark.parametrize("policy", [Policy(origin=False), Policy(frames=False)])
def test_policy_keeps_it_back_and_those_of_earlier_hops(two, policy):
    assert marks(hop(two[0], policy=policy)) == []
    sent = pickle.dumps(wrap(two[0], policy=policy)), redact(two[0], text_of(two[0]), policy=policy)
    assert (b"Ran on" in sent[0], "Ran on" in sent[1]) == (False, False)


def test_other_policies(two):
    assert len(marks(hop(two[0], policy=Policy(source="none")))) == 2
    policy = Policy(labels={"run": "a\nb"}, redact=lambda text: text.replace("pid", "process"))
    first, second = marks(hop(two[0], policy=policy, labels={"task": "t1"}))
    assert first.endswith(f"process {os.getpid()} (task=t1, run=a b)")
    assert second == line_of(two[0]).replace("pid", "process")


def test_a_failure_that_is_cut_to_size_keeps_it():
    got = hop(raised(KeyError(), rows="x" * 10**5), policy=Policy(max_bytes=10_000))
    assert (len(str(got.rows)) < 10_000, len(marks(got))) == (True, 1)


def test_mark_worker_adds_one_to_what_came_another_way():
    got, local = through_json(raised(KeyError())), raised(KeyError())
    for each in got, got, local, None:
        mark_worker(each)
    assert (len(marks(got)), marks(local)) == (1, [])


@isolated
def test_ipython():
    from IPython.core.ultratb import VerboseTB

    printer = (
        VerboseTB(theme_name="nocolor") if sys.version_info >= (3, 11) else VerboseTB("NoColor")
    )
    for got in from_a_worker(), from_a_worker():
        assert line_of(got) in printer.text(type(got), got, got.__traceback__)


def test_rich(two):
    from rich.console import Console
    from rich.traceback import Traceback

    console = Console(file=io.StringIO(), width=200)
    with safe_exc.install():
        console.print(Traceback.from_exception(ValueError, two[0], two[0].__traceback__, width=200))
    assert line_of(two[0]) in console.file.getvalue()


def test_sentry_shows_the_line_and_does_not_group_by_it(two):
    from sentry_sdk.utils import event_from_exception

    for got in two:
        (value,) = json.loads(json.dumps(event_from_exception(got)[0]["exception"]["values"]))
        (frame,) = [f for f in value["stacktrace"]["frames"] if f["function"] == "<worker>"]
        assert (frame["filename"], frame["lineno"]) == ("<worker>", 1)
        assert (frame["context_line"].strip(), len(frame["context_line"])) == (line_of(got), 121)


def test_pdb_steps_through_it(two):
    assert line_of(two[0]) in debug(two[0], "up", "up", "l")


PROGRAM = """
import sys, safe_exc
from test_mark import ExceptionGroup, from_a_worker, line_of

def test_it():
    errors = from_a_worker(), from_a_worker()
    print("expect", *map(line_of, errors), sep="\\n", file=open("lines", "w"), flush=True)
    {ending}

if __name__ == "__main__":
    hook = sys.excepthook
    sys.excepthook = {hook}
    test_it()
"""
CAUSED = "raise errors[1] from errors[0]"


def assert_prints_both_once(folder, text):
    first, second = (folder / "lines").read_text().splitlines()[1:]
    assert (text.count(first), text.count(second)) == (1, 1), text
    assert text.index(first) < text.index(second)


@pytest.mark.parametrize(
    ("ending", "hook"),
    [
        (CAUSED, "hook"),
        (CAUSED, "lambda *info: sys.__excepthook__(*info)"),
        ("raise ExceptionGroup('both', errors)", "hook"),
    ],
)
def test_uncaught(tmp_path, ending, hook):
    (tmp_path / "main.py").write_text(PROGRAM.format(ending=ending, hook=hook))
    assert_prints_both_once(tmp_path, python("main.py", cwd=tmp_path).stderr)


def test_pytest(tmp_path):
    (tmp_path / "test_main.py").write_text(PROGRAM.format(ending=CAUSED, hook="hook"))
    result = python("-m", "pytest", "--tb=short", cwd=tmp_path)
    assert_prints_both_once(tmp_path, result.stdout)


def test_a_receiver_without_us_loads_a_traceback_that_has_one(two):
    from tblib import Traceback

    data = pickle.dumps(Traceback(two[0].__traceback__))
    assert b"safe_exc._traceback" not in data
    assert "<worker>" in succeeds(
        python(
            "-c",
            "import pickle, sys; print(pickle.load(sys.stdin.buffer).as_dict())",
            stdin=data,
        )
    )
