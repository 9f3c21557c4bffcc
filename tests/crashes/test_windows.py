"""Dead workers, where Windows differs: its exit codes, faults that are handled, and its pipes."""

import contextlib
import ctypes
import faulthandler
import multiprocessing.connection
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import dying
import pytest
from dying import SPAWN, assert_segfault, death, ending, finished, lines_of, wait_until
from helpers import caught, isolated, logged
from systems import WINDOWS

import safe_exc
from safe_exc import WorkerDied
from safe_exc._crashes import journal

pytestmark = pytest.mark.skipif(not WINDOWS, reason="this is about Windows")


def exit_with(code):
    ctypes.windll.kernel32.ExitProcess(ctypes.c_uint(code))


def corrupt_the_heap():
    faulthandler._raise_exception(0xC0000374)


def survive_faults(times=1):
    """``ctypes`` makes an ``OSError`` of each, but ``faulthandler`` has written a dump by then."""
    for _ in range(times):
        with contextlib.suppress(OSError):
            ctypes.string_at(8)


def survive_and_exit():
    survive_faults()
    exit_with(0xC0001234)


@isolated(must_be_quiet=True)
def test_exit_codes_and_only_the_dump_that_goes_with_them():
    safe_exc.install(crashes=True)
    died = death(dying.in_turn, survive_faults, corrupt_the_heap)
    assert str(died) == "The worker died of 0xC0000374 (heap corruption) while running in_turn"
    assert (ending(died), list(lines_of(died))[-1]) == ((None, 0xC0000374), "corrupt_the_heap")
    died = death(survive_and_exit)
    assert str(died).startswith("The worker exited with code 3221230132 (0xC0001234) while")
    assert died.__traceback__ is None


@isolated(must_be_quiet=True)
def test_journal_does_not_grow_with_handled_faults_and_is_gone_after_a_crash(tmp_path):
    tempfile.tempdir = str(tmp_path)
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(1, SPAWN) as pool:
        sizes = []
        for _ in range(3):
            pool.submit(survive_faults, 200).result(60)
            (file,) = tmp_path.iterdir()
            sizes.append(file.stat().st_size)
            time.sleep(1.1)
        assert journal.RESERVED < min(sizes) == max(sizes)
        assert_segfault(pool.submit(dying.segfault).exception(60).__cause__)
    assert list(tmp_path.iterdir()) == []


@isolated(must_be_quiet=True)
def test_crash_is_logged_but_ctrl_c_is_not(tmp_path):
    safe_exc.install(crashes=True, log=tmp_path)
    finished(dying.segfault)
    assert finished(exit_with, 0xC000013A).exitcode == 0xC000013A
    assert logged(tmp_path) == {("WorkerDied", "segfault"): 1}


@isolated(must_be_quiet=True)
def test_poll_and_send_have_the_cause_and_another_pipe_has_none():
    safe_exc.install(crashes=True)
    (ours, theirs), (unrelated, its_end) = SPAWN.Pipe(), SPAWN.Pipe()
    finished(dying.segfault, theirs)
    theirs.close()
    its_end.close()
    for error in caught(ours.poll), caught(ours.send, "step"):
        assert type(error) is BrokenPipeError
        assert_segfault(error.__cause__)
    assert [caught(call).__cause__ for call in (unrelated.poll, unrelated.recv)] == [None, None]


def answer_slowly(seconds):
    time.sleep(seconds)
    return "answer"


def answer_at_length(path):
    path.write_text(str(os.getpid()))
    return bytes(300_000)


def kill_at_the_long_answer(path, is_another_behind_it):
    """Windows takes a long message out of the pipe when its writer dies. Have that happen just
    after the reader has seen it there.
    """
    api = multiprocessing.connection._winapi
    peek = api.PeekNamedPipe

    def peek_and_kill(handle, *args):
        seen = peek(handle, *args)
        if seen[1] > 200_000:
            api.PeekNamedPipe = peek
            os.kill(pid := int(path.read_text()), 9)
            wait_until(lambda: dying.has_ended(pid))
            wait_until(lambda: not is_another_behind_it or peek(handle)[0])
        return seen

    api.PeekNamedPipe = peek_and_kill


@pytest.mark.parametrize("is_another_behind_it", [False, True])
@isolated(must_be_quiet=True)
def test_answer_that_is_withdrawn_loses_only_its_task(is_another_behind_it, tmp_path):
    safe_exc.install(crashes=True)
    with SPAWN.Pool(2) as pool:
        pool.map(time.sleep, [1, 1], 1)
        kill_at_the_long_answer(path := tmp_path / "pid", is_another_behind_it)
        beside = pool.apply_async(answer_slowly, [2 if is_another_behind_it else 0])
        died = caught(pool.apply_async(answer_at_length, [path]).get, 30)
        assert (type(died), died.task) == (WorkerDied, "answer_at_length")
        assert beside.get(30) == "answer"
        assert pool.apply_async(bytes, [300_000]).get(30) == bytes(300_000)


@isolated(must_be_quiet=True)
def test_executor_breaks_on_an_answer_that_is_withdrawn(tmp_path):
    safe_exc.install(crashes=True)
    kill_at_the_long_answer(path := tmp_path / "pid", is_another_behind_it=False)
    assert death(answer_at_length, path).task == "answer_at_length"
