"""The user's own ``faulthandler`` and signal handlers work as they do without us."""

import faulthandler
import multiprocessing.connection
import os
import signal
import sys
from concurrent.futures import ProcessPoolExecutor

import dying
import pytest
from dying import DUMP, QUICK, SPAWN, assert_segfault, death, lines_of
from helpers import isolated, python, succeeds
from systems import WINDOWS

import safe_exc

SCRIPT = """
import dying, faulthandler, safe_exc
safe_exc.install(crashes=True)
{}
dying.assert_segfault(dying.death(dying.segfault, context=dying.{}))
"""


@pytest.mark.parametrize(
    ("flags", "line", "context", "dumps"),
    [
        ([], "", "QUICK", 0),
        pytest.param([], "faulthandler.enable()", "QUICK", 1, marks=pytest.mark.posix("fork")),
        ([], "faulthandler.enable(); faulthandler.disable()", "QUICK", 0),
        (["-X", "faulthandler"], "", "QUICK", 1),
        (["-X", "faulthandler"], "", "SPAWN", 1),
    ],
)
def test_standard_error_gets_the_dump_if_the_user_asked(flags, line, context, dumps):
    succeeds(result := python(*flags, "-c", SCRIPT.format(line, context)))
    assert (result.stderr.count(DUMP), result.stderr.count("in segfault")) == (dumps, dumps)


def log_to(path):
    assert not faulthandler.is_enabled()
    faulthandler.enable(open(path, "a"))  # noqa: SIM115
    assert faulthandler.is_enabled()


@isolated
def test_users_file_gets_the_dump(tmp_path):
    safe_exc.install(crashes=True)
    log = tmp_path / "crash.log"
    for context in QUICK, SPAWN:
        assert_segfault(death(dying.segfault, context=context, initializer=log_to, initargs=[log]))
    log_to(log)
    assert_segfault(death(dying.segfault))
    text = log.read_text()  # Only a fork inherits the last.
    assert text.count(DUMP) == text.count("in segfault") == (2 if WINDOWS else 3)


@pytest.mark.posix("fork")
@isolated
def test_file_from_before_the_installation_gets_the_dump(tmp_path):
    log_to(log := tmp_path / "crash.log")
    safe_exc.install(crashes=True)
    died = death(dying.segfault)
    assert (log.read_text().count(DUMP), died.task) == (1, "segfault")
    assert ("segfault" in lines_of(died)) == (sys.version_info < (3, 13))


@pytest.mark.posix("fork")
@isolated
def test_pipe_that_the_parent_cannot_find_stays_the_users():
    reader, writer = os.pipe()
    safe_exc.install(crashes=True)
    died = death(dying.segfault, initializer=faulthandler.enable, initargs=[writer])
    assert (died.signal, died.task, died.__traceback__) == (signal.SIGSEGV, "segfault", None)
    assert DUMP in os.read(reader, 9999).decode()


def test_death_under_pytest_has_frames(tmp_path):
    body = SCRIPT.format("", "QUICK").replace("\n", "\n    ")
    (tmp_path / "test_it.py").write_text(f"def test_it():{body}")
    succeeds(python("-m", "pytest", "-p", "no:cacheprovider", tmp_path))


@pytest.mark.posix("fork")
@isolated
def test_handler_runs_and_the_signal_is_not_taken_for_a_later_death(tmp_path):
    signal.signal(signal.SIGABRT, lambda *_: (tmp_path / "handled").touch())
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(1, QUICK) as pool:
        pool.submit(signal.raise_signal, signal.SIGABRT).result()
        assert (tmp_path / "handled").exists()
        died = pool.submit(dying.abort).exception(60).__cause__
    assert (died.task, died.__traceback__) == ("abort", None)


def status_of_a_forked_crash():
    if not (pid := os.fork()):
        dying.abort()
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), faulthandler.is_enabled()


@pytest.mark.posix("fork")
@isolated
def test_crash_of_a_workers_own_child_is_not_the_workers():
    safe_exc.install(crashes=True)
    assert_segfault(death(dying.in_turn, status_of_a_forked_crash, dying.segfault), "in_turn")
    with ProcessPoolExecutor(1, QUICK) as pool:
        assert pool.submit(status_of_a_forked_crash).result() == (-signal.SIGABRT, False)
        assert pool.submit(int).result() == 0


@pytest.mark.posix("fork")
@isolated
def test_exit_status_is_kept_while_other_threads_run():
    """Dumping every thread turns about half of these into SIGSEGV, on Python 3.11."""
    safe_exc.install(crashes=True)
    assert {death(dying.abort_beside_a_busy_thread).signal for _ in range(20)} == {signal.SIGABRT}


def has_faulthandler():
    os._exit(7 + faulthandler.is_enabled())


@isolated
def test_plain_process_sees_no_faulthandler_of_ours():
    safe_exc.install(crashes=True)
    assert dying.finished(has_faulthandler).exitcode == 7


@pytest.mark.posix("fork")
@isolated
def test_plain_process_writes_the_users_dump_itself(tmp_path):
    """Its parent may never ask what became of it."""
    safe_exc.install(crashes=True)
    log_to(log := tmp_path / "crash.log")
    (process := QUICK.Process(target=dying.segfault)).start()
    multiprocessing.connection.wait([process.sentinel])
    assert log.read_text().count(DUMP) == 1
    died = safe_exc.failure_of(process)
    assert (died.signal, died.task, log.read_text().count(DUMP)) == (11, "segfault", 1)
