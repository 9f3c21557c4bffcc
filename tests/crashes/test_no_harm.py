"""Watching for deaths changes nothing for a program with native handlers, or few descriptors."""

import ctypes
import faulthandler
import mmap
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import dying
import pytest
from dying import METHODS, QUICK, SPAWN, assert_segfault, death, finished, wait_until
from helpers import isolated, python, succeeds

import safe_exc
from safe_exc._crashes.parent import story_so_far

resource = pytest.importorskip("resource", reason="Windows has no limits, forks or signal handlers")
LIBC = ctypes.CDLL(None)
SA_SIGINFO = 4


class Trap:
    """A page that faults, and a native handler that mends it, as a WebAssembly runtime has."""

    Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.POINTER(ctypes.c_size_t), ctypes.c_void_p)
    current = None

    def __init__(self):
        self.memory, Trap.current = mmap.mmap(-1, mmap.PAGESIZE), self
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.handler = self.Handler(self.mend)
        # Linux's sigaction: the handler, 128 bytes of mask, and the flags.
        action = (ctypes.c_size_t * 19)(ctypes.cast(self.handler, ctypes.c_void_p).value)
        action[17] = SA_SIGINFO
        assert LIBC.sigaction(signal.SIGSEGV, action, None) == 0

    def allow(self, access):
        LIBC.mprotect(ctypes.c_void_p(self.address), mmap.PAGESIZE, access)

    def mend(self, _number, info, _context):
        if info[2] != self.address:
            os._exit(70)
        self.allow(mmap.PROT_READ | mmap.PROT_WRITE)


def spring():
    Trap.current.allow(0)
    ctypes.memset(Trap.current.address, 7, 1)
    return Trap.current.memory[0]


def spring_in_a_fork():
    if not (pid := os.fork()):
        os._exit(spring())
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@isolated
def test_inherited_native_handler_stays_first():
    safe_exc.install(crashes=True)
    Trap()
    with ProcessPoolExecutor(1, QUICK) as pool:
        assert [pool.submit(task).result(60) for task in (spring, spring_in_a_fork)] == [7, 7]
    assert finished(spring).exitcode == 0
    assert "abort" in dying.lines_of(death(dying.abort))  # The other signals are still ours.


@isolated
def test_native_handler_that_a_worker_sets_stays_in_its_forks():
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(1, QUICK, Trap) as pool:
        assert [pool.submit(task).result(60) for task in (spring, spring_in_a_fork)] == [7, 7]


@isolated
def test_users_own_calls_of_faulthandler_move_the_native_handler_as_they_do_bare(tmp_path):
    def enable():
        faulthandler.enable(open(tmp_path / "log", "w"))  # noqa: SIM115

    def exit_codes():
        steps = [enable], [enable, faulthandler.disable], [faulthandler.disable]
        return [finished(dying.in_turn, *each, spring).exitcode for each in steps]

    Trap()
    bare = exit_codes()
    safe_exc.install(crashes=True)
    assert exit_codes() == bare == [70, 0, 0]


@pytest.mark.full
@isolated
def test_billiard_keeps_a_native_handler_from_its_initializer():
    import billiard

    safe_exc.install(crashes=True)
    assert billiard.get_context("fork").Pool(1, Trap).apply_async(spring).get(60) == 7


# DESCRIPTORS


def close_the_journal():
    for number in map(int, os.listdir("/proc/self/fd")):
        if number > 2 and os.path.isfile(f"/proc/self/fd/{number}"):
            os.close(number)


def open_files(folder, count):
    return [os.open(folder / str(n), os.O_WRONLY | os.O_CREAT) for n in range(count)]


def fork_and_then_crash(folder, count):
    close_the_journal()
    files = open_files(folder, count)
    if not (pid := os.fork()):
        os._exit(sum(os.write(file, b"x") for file in files) != count)
    assert os.waitpid(pid, 0)[1] == 0
    dying.abort()


@pytest.mark.parametrize("limits", [(400, 400), (400, 800)])
@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated
def test_worker_that_closes_its_journal_keeps_its_own_files(method, limits, tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    safe_exc.install(crashes=True)
    died = death(fork_and_then_crash, tmp_path, 350, context=multiprocessing.get_context(method))
    assert (died.signal, died.task) == (signal.SIGABRT, "fork_and_then_crash")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["x"] * 350


def take_the_journals_number(folder):
    number = safe_exc._installed.INSTALLED.recorder._journal.descriptor
    os.dup2(*open_files(folder, 1), number)
    time.sleep(1.1)


@isolated
def test_number_that_was_used_again_is_noticed_by_a_later_task(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
    safe_exc.install(crashes=True)
    died = death(dying.segfault, initializer=take_the_journals_number, initargs=[tmp_path])
    assert (died.task, (tmp_path / "0").read_text()) == ("segfault", "")


WIDE = """
import multiprocessing, resource, safe_exc
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
{}
for width in range(16, 32):
    try:
        with multiprocessing.get_context("fork").Pool(width) as pool:
            assert pool.map(abs, [-1]) == [1]
    except OSError:
        break
    del pool
print(width)
"""


def test_pool_can_be_as_wide_as_it_can_bare():
    lines = "", "safe_exc.install(crashes=True)"
    bare, ours = (int(succeeds(python("-c", WIDE.format(line)))) for line in lines)
    assert 20 < bare == ours < 31


def free_descriptors():
    return 64 - sum(int(name) < 64 for name in os.listdir("/proc/self/fd"))


@pytest.mark.parametrize("method", METHODS)
@isolated
def test_journals_take_no_descriptor_where_the_hard_limit_has_room(method):
    def free_beside_a_pool():
        with multiprocessing.get_context(method).Pool(3) as pool:
            return free_descriptors(), pool.apply(resource.getrlimit, [resource.RLIMIT_NOFILE])

    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 256))
    bare = [free_beside_a_pool() for _ in range(2)][-1]
    safe_exc.install(crashes=True)
    assert free_beside_a_pool() == bare
    assert_segfault(death(dying.segfault, context=multiprocessing.get_context(method)))


@isolated
def test_finished_processes_keep_no_journal():
    safe_exc.install(crashes=True)
    before = len(os.listdir("/proc/self/fd"))
    kept = [finished(dying.exits) for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) == before + 2 * 20 + 1  # Python's two, and the last's.
    for process in kept:
        process.close()
    assert len(os.listdir("/proc/self/fd")) == before
    assert {safe_exc.failure_of(process).exit_code for process in kept} == {3}


# SIGNALS AND MEMORY


def reset_signals(ready):
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    ready.touch()
    dying.stuck()


def become_a_command(ready):
    os.execv(
        sys.executable, ["python", "-c", f"open({str(ready)!r}, 'w'); __import__('signal').pause()"]
    )


@pytest.mark.parametrize("task", ["reset_signals", "become_a_command"])
@isolated
def test_asking_for_a_stack_kills_no_worker(task, tmp_path):
    safe_exc.install(crashes=True)
    (process := QUICK.Process(target=globals()[task], args=[tmp_path / "ready"])).start()
    wait_until((tmp_path / "ready").exists)
    assert story_so_far(process.pid, with_stack=True).tasks == (task,)
    process.terminate()
    process.join()
    assert process.exitcode == -signal.SIGTERM


@pytest.mark.parametrize("size", [4096, 40_000, 65_536])
@isolated(must_be_quiet=True)
def test_nothing_that_a_crash_writes_over_the_journal_is_shown(size):
    safe_exc.install(crashes=True)
    with QUICK.Pool(2) as pool:
        in_a_pool = pool.apply_async(dying.spill_memory, [size])
        in_a_pool.wait(60)
        assert pool.apply_async(abs, [-1]).get(60) == 1
    for died in death(dying.spill_memory, size, context=SPAWN), in_a_pool._value:
        assert died.signal == signal.SIGSEGV
        assert died.task == ("spill_memory" if size == 4096 else None)
        assert "row" not in repr(safe_exc.to_dict(died))


def test_warnings_about_encodings_cost_nothing():
    code = "import dying, safe_exc; safe_exc.install(crashes=True)\n"
    code += "dying.assert_segfault(dying.death(dying.segfault))"
    succeeds(python("-X", "warn_default_encoding", "-W", "error::EncodingWarning", "-c", code))
