"""What a dead worker tells, on the standard executor."""

import functools
import gc
import json
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import dying
import pytest
from dying import (
    METHODS,
    QUICK,
    SPAWN,
    assert_segfault,
    by_executor,
    death,
    ending,
    lines_of,
    wait_until,
)
from helpers import caught, frame_names, import_source, isolated, python, succeeds, through_json
from systems import WINDOWS

import safe_exc
from safe_exc import WorkerDied
from safe_exc._crashes import facts, journal


@pytest.mark.parametrize("method", METHODS)
@isolated(must_be_quiet=True)
def test_error_is_as_bare_and_its_cause_tells_the_story(method):
    context = multiprocessing.get_context(method)
    bare = by_executor(dying.segfault, context=context)
    with safe_exc.install(crashes=True), ProcessPoolExecutor(1, context) as pool:
        pid = pool.submit(os.getpid).result()
        error = pool.submit(dying.segfault, "hunter2").exception(60)
        refused = caught(pool.submit, int)
    assert (type(error), error.args) == (type(bare), bare.args)
    assert_segfault(died := error.__cause__)
    assert str(died) == f"The worker {dying.BY_SEGFAULT} while running segfault"
    assert frame_names(died) == ["_process_worker", "segfault"]
    assert safe_exc.origin(died).pid == pid
    assert (type(refused), refused.__cause__) == (BrokenProcessPool, died)
    assert not isinstance(death(dying.segfault, context=context), WorkerDied)


@isolated(must_be_quiet=True)
def test_each_way_to_die():
    safe_exc.install(crashes=True)
    for task, number, code, has_frames, how in [
        (dying.abort, signal.SIGABRT, None, True, "died of SIGABRT (an abort)"),
        (dying.overflow, *dying.OVERFLOW, True, dying.BY_OVERFLOW),
        (dying.killed, *dying.KILL, False, dying.BY_KILL),
        (dying.exits, None, 3, False, "exited with code 3"),
    ]:
        died, name = death(task), task.__name__
        assert (died.signal, died.exit_code, name in lines_of(died)) == (number, code, has_frames)
        assert str(died) == f"The worker {how} while running {name}"
    assert death(dying.exits, 0).exit_code == 0
    assert WINDOWS or death(signal.raise_signal, 40).signal == 40
    assert_segfault(death(dying.KillsAsItIsSent), "KillsAsItIsSent")
    assert_segfault(death(id, dying.KillsAsItLoads()), None)


class Model:
    def __call__(self):
        dying.segfault()

    def fit(self):
        dying.segfault()

    def __getattr__(self, name):
        if name in ("__name__", "__qualname__"):
            os._exit(1)
        raise AttributeError(name)


@isolated
def test_task_is_the_functions_name_however_it_is_wrapped():
    safe_exc.install(crashes=True)
    assert_segfault(death(functools.partial(dying.segfault, "hunter2")))
    assert_segfault(death(Model()), "Model")
    assert_segfault(death(Model().fit), "Model.fit")
    with ProcessPoolExecutor(1, QUICK) as pool:
        error = caught(list, pool.map(dying.segfault_on_two, range(9), chunksize=4))
    assert_segfault(error.__cause__, "segfault_on_two")


@isolated
def test_names_beyond_ascii_and_a_deep_stack(tmp_path):
    source = "import dying\ndef größe(n):\n    return größe(n - 1) if n else dying.abort()\n"
    module = import_source(tmp_path, "画像😀", source)
    sys.path.append(str(tmp_path))
    safe_exc.install(crashes=True)
    died = death(module.größe, 500)
    assert (died.task, len(frame_names(died))) == ("größe", 100)
    assert lines_of(died)["größe"] == source.splitlines()[-1].strip()


@isolated
def test_healthy_workers_are_not_blamed():
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(3, SPAWN) as pool:
        futures = [pool.submit(task) for task in (dying.stuck, dying.stuck, dying.killed)]
        deaths = [future.exception(60).__cause__ for future in futures]
    assert {(died.task, ending(died)) for died in deaths} == {("killed", dying.KILL)}
    assert not hasattr(deaths[0], "__notes__")


def die_after(seconds, task):
    time.sleep(seconds)
    task()


@isolated
def test_of_two_deaths_the_first_is_blamed_and_the_second_noted():
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(3, QUICK) as pool:
        # A callback runs on the executor's thread, and keeps it from looking until both are dead.
        first = pool.submit(time.sleep, 0.5)
        first.add_done_callback(
            lambda _: wait_until(lambda: len(multiprocessing.active_children()) == 1)
        )
        pool.submit(die_after, 1.5, dying.abort)
        died = pool.submit(die_after, 1, dying.segfault).exception(60).__cause__
    assert_segfault(died, "die_after")
    assert died.__notes__ == ["Another worker died of SIGABRT (an abort) while running die_after"]


@pytest.mark.parametrize("method", METHODS)
@isolated
def test_death_in_an_initializer(method):
    safe_exc.install(crashes=True)
    context = multiprocessing.get_context(method)
    assert_segfault(died := death(int, context=context, initializer=dying.segfault), None)
    assert str(died).endswith("while starting")


SCRIPT = """
import dying, safe_exc
if __name__ != "__main__":
    dying.segfault()
safe_exc.install(crashes=True)
dying.assert_segfault(died := dying.death(int, context=dying.SPAWN), None)
print(died)
"""


def test_death_as_the_worker_imports_the_script(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    assert succeeds(python(tmp_path / "job.py")).endswith("while starting\n")


@isolated
def test_result_that_does_not_load_is_no_death():
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(1, QUICK) as pool:
        assert type(pool.submit(Unloadable).exception(60)) is ValueError


class Unloadable:
    def __reduce__(self):
        return int, ("ten",)


@isolated
def test_worker_from_before_the_installation_gives_its_signal():
    # Its exit status may not be there yet when the executor wakes.
    for _ in range(3 if WINDOWS else 20):
        with ProcessPoolExecutor(1, QUICK) as pool:
            pool.submit(int).result()
            with safe_exc.install(crashes=True):
                died = pool.submit(dying.killed).exception(60).__cause__
        assert (str(died), died.task) == (f"The worker {dying.BY_KILL}", None)


@pytest.mark.posix("count of kills for memory")
@isolated
def test_out_of_memory_needs_a_kill_by_the_kernel_during_the_task(tmp_path):
    count = tmp_path / "memory.events"
    count.write_text("oom 9\noom_kill 4\n")
    assert facts.oom_kills() >= 0  # The real one.
    facts._oom_counters = lambda: (str(tmp_path / "absent"), str(count))
    safe_exc.install(crashes=True)

    def with_count(number, task):
        write = functools.partial(count.write_text, f"oom_kill {number}\n")
        return str(death(dying.in_turn, write, task))

    assert with_count(5, dying.killed).endswith("running in_turn, probably out of memory")
    assert "memory" not in with_count(5, dying.killed) + with_count(6, dying.segfault)
    with ProcessPoolExecutor(1, QUICK) as pool:
        pool.submit(count.write_text, "oom_kill 7\n").result()
        time.sleep(1.1)
        assert "memory" not in str(pool.submit(dying.killed).exception(60).__cause__)


@isolated
def test_it_survives_pickle_and_json_with_its_fingerprint():
    safe_exc.install(crashes=True)
    error = by_executor(dying.segfault)
    died = error.__cause__
    for send in through_json, lambda exc: pickle.loads(pickle.dumps(exc)):
        assert_segfault(got := send(error).__cause__)
        assert (type(got), str(got)) == (WorkerDied, str(died))
        assert WINDOWS or got.signal.name == "SIGSEGV"
        assert safe_exc.origin(got) == safe_exc.origin(died)
        assert safe_exc.fingerprint(got) == safe_exc.fingerprint(died)
    others = death(dying.segfault, context=SPAWN), death(dying.abort)
    assert [safe_exc.fingerprint(each) == safe_exc.fingerprint(died) for each in others] == [1, 0]


def open_files():
    return len(os.listdir("/proc/self/fd"))


@pytest.mark.posix("/proc")
@pytest.mark.parametrize("engine", ["executor", "pool"])
@isolated
def test_200_deaths_leave_nothing_behind(engine, tmp_path):
    journal.FOLDERS = (str(tmp_path),)
    safe_exc.install(crashes=True)
    gc.disable()

    def holdings():
        children = len(multiprocessing.active_children())
        return open_files(), threading.active_count(), children, os.listdir(tmp_path)

    def die_200_times(die):
        assert_segfault(die())
        time.sleep(0.5)  # For the pool to have started the replacement.
        before = holdings()
        deaths = [die() for _ in range(200)]
        wait_until(lambda: holdings() == before)
        assert {died.task for died in deaths} == {"segfault"}
        assert before[-1] == []

    if engine == "executor":
        die_200_times(lambda: death(dying.segfault))
    else:
        with QUICK.Pool(2) as pool:
            die_200_times(lambda: caught(pool.apply, dying.segfault))


def journals_here():
    links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    found = [os.stat(link) for link in links if os.path.isfile(link)]
    found = {each.st_ino: each for each in found if each.st_size == journal.RESERVED}
    return [(each.st_mode & 0o777, each.st_nlink) for each in found.values()]


@pytest.mark.posix("/proc")
@pytest.mark.parametrize("method", METHODS)
@isolated
def test_each_worker_has_one_private_file_with_no_name(method):
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(3, multiprocessing.get_context(method)) as pool:
        futures = [pool.submit(journals_here) for _ in range(12)]
        assert [future.result() for future in futures] == [[(0o600, 0)]] * 12
        assert journals_here()
    assert journals_here() == []


@pytest.mark.parametrize(
    "fault", ["missing", pytest.param("full", marks=pytest.mark.posix("limit on files"))]
)
@isolated(must_be_quiet=True)
def test_no_room_for_a_journal_costs_only_the_details(fault, tmp_path):
    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(1, QUICK) as pool:
        if fault == "missing":
            journal.FOLDERS = (str(tmp_path / "absent"),)
        else:
            import resource

            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        assert pool.submit(abs, -1).result() == 1
        died = pool.submit(dying.segfault).exception(60).__cause__
    assert (ending(died), died.task, died.__traceback__) == (dying.SEGFAULT, None, None)


@pytest.mark.posix("/dev/shm")
@isolated
def test_temporary_folder_is_not_needed():
    tempfile.tempdir = "/proc"
    safe_exc.install(crashes=True)
    assert_segfault(death(dying.segfault))


REPORT = """
import dying, json, sys
died = dying.death(dying.segfault, context=dying.SPAWN)
ours = sys.modules.get("safe_exc")
print(json.dumps([getattr(died, "task", None), bool(ours and ours.status().crashes)]))
"""


@pytest.mark.parametrize(
    ("switch", "crashes", "is_on"),
    [("", "1", True), ("1", "Yes", True), ("1", "", False), ("1", "0", False), ("0", "1", False)],
)
def test_variable(switch, crashes, is_on):
    result = python("-c", REPORT, variables={"SAFE_EXC": switch, "SAFE_EXC_CRASHES": crashes})
    assert json.loads(succeeds(result)) == ["segfault" if is_on else None, is_on]


@isolated
def test_it_reaches_a_workers_workers_and_ends_with_its_installation():
    safe_exc.install()
    bare_hooks = safe_exc.status().hooks
    with safe_exc.install(crashes=True), ProcessPoolExecutor(1, SPAWN) as pool:
        safe_exc.install(crashes=False)
        assert "crashes: explained" in str(pool.submit(safe_exc.status).result())
        assert pool.submit(dying.task_of_a_nested_death).result() == "segfault"
    assert not safe_exc.status().crashes
    assert safe_exc.status().hooks.keys() == bare_hooks.keys()
    assert not isinstance(death(dying.segfault), WorkerDied)


def test_crashes_takes_only_a_boolean():
    with pytest.raises(TypeError, match="crashes takes True or False, but got 'no'"):
        safe_exc.install(crashes="no")


@isolated
def test_ordinary_failure_has_the_same_frames():
    with safe_exc.install():
        frames = frame_names(by_executor(json.loads, "{"))
    with safe_exc.install(crashes=True):
        assert frame_names(by_executor(json.loads, "{")) == frames
