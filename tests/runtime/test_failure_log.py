"""Each failure and each death is on record once, whether or not anyone asks for it."""

import contextlib
import datetime
import json
import multiprocessing
import os
import re
import socket
import stat
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import dying
import pytest
from dying import QUICK, SPAWN
from helpers import caught, frame_names, isolated, logged, python, raised, records_in, succeeds
from systems import WINDOWS

import safe_exc
from safe_exc import Policy
from safe_exc.integrations import log_failure, pack_stored, pack_text, wrap

SECRET = "hunter" + "2-x9"


def resize(row=0):
    return {}[row]


@safe_exc.entrypoint
def guarded():
    raise OSError


def connect():
    error = ConnectionError(f"no route to postgres://app:{SECRET}@db")
    error.tries = 3
    try:
        raise KeyError("hidden" + " context")
    except KeyError:
        raise error from None


def panics():
    raise BaseException("panic")


def asks_another_pool():
    with ProcessPoolExecutor(1, QUICK) as pool:
        pool.submit(resize).result()


@isolated(must_be_quiet=True)
def test_a_record(tmp_path):
    safe_exc.install(log=(folder := tmp_path / "a" / "b"))
    with ProcessPoolExecutor(1, SPAWN) as pool:
        pid = pool.submit(os.getpid).result()
        assert not folder.parent.exists()
        error = pool.submit(connect).exception()
    (record,), (file,) = records_in(folder), folder.iterdir()
    assert (record["host"], record["task"]) == (socket.gethostname(), "connect")
    assert record["fingerprint"] == safe_exc.fingerprint(error, task_only=True)
    when = datetime.datetime.strptime(record["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
    assert abs(when.timestamp() - time.time()) < 300
    got = safe_exc.from_dict(record["failure"])
    assert (str(got), got.tries) == ("no route to postgres://app:<masked>@db", 3)
    assert (frame_names(got)[-1], got.__context__) == ("connect", None)
    assert (safe_exc.origin(got).pid, safe_exc.origin(got).task) == (pid, "connect")
    assert SECRET in str(error)
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (folder, file)]
    assert WINDOWS or modes == [0o700, 0o600]


@isolated(must_be_quiet=True)
def test_each_way_to_fail_on_an_executor_counts_once(tmp_path):
    safe_exc.install(log=tmp_path)
    with ProcessPoolExecutor(2, QUICK) as pool:
        for task in resize, guarded, asks_another_pool, panics:
            pool.submit(task)
        pool.submit(threading.Lock)
        pool.submit(id, (n for n in ()))
        pool.submit(id, WillNotLoad())
        pool.submit(WillNotLoad)
    counts = logged(tmp_path)
    for kind, count in (("KeyError", "resize"), 2), (("OSError", "guarded"), 1):
        assert counts.pop(kind) == count
    names = sorted(name for name, _ in counts.elements())
    assert names == ["BaseException", "TypeError", "TypeError", "ValueError", "ValueError"]


class WillNotLoad:
    def __reduce__(self):
        return int, ("x",)


@pytest.mark.parametrize("crashes", [False, True])
@isolated(must_be_quiet=True)
def test_each_way_to_fail_on_a_pool_counts_once(tmp_path, crashes):
    safe_exc.install(log=tmp_path, crashes=crashes)
    with QUICK.Pool(2, maxtasksperchild=1) as pool:
        calls = [pool.apply_async(task) for task in (resize, panics, threading.Lock, int)]
        for call in *calls, pool.apply_async(id, [threading.Lock()]):
            call.wait(60)
        pool.apply_async(dying.stuck)
        pool.apply_async(dying.segfault)
        dying.wait_until(lambda: any("Died" in name for name, _ in logged(tmp_path)))
        time.sleep(0.3)
    assert logged(tmp_path) == {
        ("KeyError", "resize"): 1,
        ("BaseException", "panics"): 1,
        ("TypeError", None): 2,
        ("WorkerDied", "segfault" if crashes else None): 1,
    }


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("task", [dying.segfault, dying.killed, dying.exits])
@isolated(must_be_quiet=True)
def test_a_death_counts_once_however_many_tasks_it_fails(tmp_path, task, crashes):
    safe_exc.install(log=tmp_path, crashes=crashes)
    with ProcessPoolExecutor(2, QUICK) as pool, contextlib.suppress(BrokenProcessPool):
        for each in dying.stuck, task, int, int:
            pool.submit(each)
    assert logged(tmp_path) == {("WorkerDied", task.__name__ if crashes else None): 1}


@pytest.mark.parametrize("crashes", [False, True])
@isolated(must_be_quiet=True)
def test_plain_processes(tmp_path, crashes):
    safe_exc.install(log=tmp_path, crashes=crashes)
    for end in "terminate", "kill":
        (process := QUICK.Process(target=dying.stuck)).start()
        getattr(process, end)()
        process.join()
        assert safe_exc.failure_of(process).signal
    for target in int, resize, dying.abort:
        safe_exc.failure_of(dying.finished(target))
    QUICK.Process(target=dying.segfault).start()
    dying.wait_until(lambda: not multiprocessing.active_children())
    deaths = [("WorkerDied", name if crashes else None) for name in ("abort", "segfault")]
    assert sorted(logged(tmp_path).elements()) == [("KeyError", "resize"), *deaths]


@isolated(must_be_quiet=True)
def test_an_initializer(tmp_path):
    safe_exc.install(log=tmp_path, crashes=True)
    with ProcessPoolExecutor(1, QUICK, initializer=resize) as pool:
        pool.submit(int).exception(60)
    assert logged(tmp_path) == {("KeyError", "resize"): 1}


def fail_often(times):
    threads = [threading.Thread(target=log_often, args=[times]) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    os._exit(0)


def log_often(times):
    for row in range(times):
        log_failure(caught(resize, "x" * 5000 + str(row)))


@isolated(must_be_quiet=True)
def test_a_storm_in_many_processes_and_threads(tmp_path):
    safe_exc.install(log=tmp_path)
    processes = [QUICK.Process(target=fail_often, args=[200]) for _ in range(5)]
    for step in "start", "join":
        for process in processes:
            getattr(process, step)()
    *whole, count = records_in(tmp_path)
    assert ["failure" in each for each in (*whole, count)] == [True] * 10 + [False]
    assert (count["count"], count["since"] <= count["time"]) == (1990, True)


STORM = """
import multiprocessing, os, test_failure_log as tests
os.chdir("/")
with multiprocessing.get_context("spawn").Pool(2) as pool:
    for call in [pool.apply_async(tests.resize, ["x" * 20_000]) for _ in range(100)]:
        call.wait()
print(call.successful())
"""
THROUGH_A_PIPE = """
import subprocess, sys
sys.stderr.buffer.write(subprocess.run(sys.argv[1:], stderr=subprocess.PIPE).stderr)
"""


def test_standard_error_through_a_pipe():
    done = python(
        "-c", THROUGH_A_PIPE, sys.executable, "-c", STORM, variables={"SAFE_EXC_LOG": "stderr"}
    )
    records = [json.loads(line) for line in done.stderr.splitlines()]
    assert (succeeds(done), len(records)) == ("False\n", 100)
    assert 10 <= sum("failure" in each for each in records) <= 20


def test_a_relative_folder_is_where_the_program_started(tmp_path):
    succeeds(python("-c", STORM, cwd=tmp_path, variables={"SAFE_EXC_LOG": "failures"}))
    assert logged(tmp_path / "failures") == {("KeyError", "resize"): 100}


@pytest.mark.parametrize("variables", [{"SAFE_EXC_LOG": "0"}, {"SAFE_EXC": "0"}])
def test_switched_off(variables):
    program = "import multiprocessing.pool, sys; print('safe_exc' in sys.modules)"
    assert succeeds(python("-c", program, variables={"SAFE_EXC_LOG": "a"} | variables)) == "False\n"


def test_status(tmp_path):
    def status(place):
        done = python("-m", "safe_exc", "status", variables={"SAFE_EXC_LOG": place}, cwd=tmp_path)
        return done.returncode, re.findall(r"(?m)^(?:log|problem): (.*)", done.stdout)

    (tmp_path / "taken").touch()
    assert status("new/deep") == (0, [str(tmp_path / "new/deep")])
    for bad in "1", "stdout", "s3://logs", '"stderr"':
        assert status(bad) == (1, [f"SAFE_EXC_LOG takes a folder or stderr, and got {bad!r}"])
    code, (_, problem) = status("taken/a")
    assert (code, problem.endswith(f"{tmp_path / 'taken'} is not a writable folder")) == (1, True)
    assert os.listdir(tmp_path) == ["taken"]


def test_a_log_that_cannot_be_written_warns_once(tmp_path):
    (tmp_path / "taken").touch()
    with safe_exc.install(log=tmp_path / "taken" / "a"), pytest.warns(RuntimeWarning) as seen:
        texts = [pack_text(raised(KeyError()), "failed") for _ in range(3)]
    assert [safe_exc.integrations.unpack_text(text)[0].args for text in texts] == [()] * 3
    assert (len(seen), "SAFE_EXC_LOG" in str(seen[0].message)) == (1, True)


@pytest.mark.posix("limit on files")
@isolated
def test_a_full_disk_leaves_no_half_of_a_line(tmp_path):
    import resource

    safe_exc.install(log=tmp_path)
    log_failure(error := raised(KeyError()))
    (file,) = tmp_path.iterdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (file.stat().st_size + 100, -1))
    with warnings.catch_warnings(record=True) as seen:
        log_failure(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    assert (len(records_in(tmp_path)), "too large" in str(seen[0].message)) == (1, True)
    file.write_bytes(file.read_bytes() + b'{"format":"safe_exc.l')  # As a kill might leave it.
    log_failure(error)
    assert len(records_in(tmp_path)) == 2


@pytest.mark.posix("O_NOFOLLOW")
def test_a_link_in_place_of_the_file_is_not_followed(tmp_path):
    with safe_exc.install(log=tmp_path / "log"):
        log_failure(error := raised(KeyError()))
        (file,) = (tmp_path / "log").iterdir()
        file.unlink()
        file.symlink_to(tmp_path / "elsewhere")
        with pytest.warns(RuntimeWarning, match="cannot write"):
            log_failure(error)
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(("name", "bound"), [("MAX_FILES", 5), ("MAX_BYTES", 8000)])
def test_the_oldest_files_make_room(tmp_path, monkeypatch, name, bound):
    monkeypatch.setattr(f"safe_exc._log.places.{name}", bound)
    (tmp_path / "notes.jsonl").write_text("")
    with safe_exc.install(log=tmp_path):
        for number in range(20):
            log_failure(raised(KeyError()), labels={"task": f"task {number}"})
            time.sleep(0.011)
    sizes = [file.stat().st_size for file in tmp_path.glob("2*")]
    assert 1 < len(sizes) <= (len(sizes) if name == "MAX_FILES" else sum(sizes)) <= bound
    assert {task for _, task in logged(tmp_path)} == {f"task {19 - n}" for n in range(len(sizes))}
    assert (tmp_path / "notes.jsonl").exists()


def test_a_large_failure_is_cut(tmp_path):
    with safe_exc.install(log=tmp_path):
        log_failure(raised(ValueError("é" * 10**6)))
    (file,) = tmp_path.iterdir()
    assert 1000 < file.stat().st_size < 66_000


def test_the_policy_holds(tmp_path):
    hide = Policy(redact=lambda text: text.replace("ann", "A."), attributes=False)
    task = safe_exc.entrypoint(lambda: raised_by(KeyError("ann")), policy=hide)
    with safe_exc.install(log=tmp_path / "a"):
        log_failure(caught(task), labels={"task": "mail ann"})
    with safe_exc.install(log=tmp_path / "b"):
        wrap(caught(resize), policy=Policy(origin=False, frames=False))
    (first,), (second,) = records_in(tmp_path / "a"), records_in(tmp_path / "b")
    assert (first["task"], safe_exc.from_dict(first["failure"]).args) == ("mail A.", ("A.",))
    assert (second["host"], second["task"], "resize" in str(second)) == (None, None, False)


def raised_by(error):
    raise error


@pytest.mark.parametrize("policy", [None, Policy(origin=False), Policy(frames=False)])
@isolated(must_be_quiet=True)
def test_a_failure_that_is_passed_on_counts_where_it_began(tmp_path, policy):
    safe_exc.install(log=tmp_path, policy=policy)
    with ProcessPoolExecutor(1, QUICK) as pool:
        pool.submit(asks_another_pool)
    assert logged(tmp_path).total() == 1


def test_a_companys_own_hook_logs_by_sending(tmp_path):
    stored = caught(raised_by, safe_exc.from_dict(safe_exc.to_dict(raised(KeyError()))))
    with safe_exc.install(log=tmp_path):
        for log in True, False:
            wrap(stored, labels={"task": "a"}, log=log)
            pack_text(raised(KeyError()), "", labels={"task": "b"}, log=log)
            pack_stored(raised(KeyError()), {}, labels={"task": "c"}, log=log)
        wrap(raised(KeyboardInterrupt()))
    wrap(stored)
    assert logged(tmp_path) == {("KeyError", task): 1 for task in "abc"}


@pytest.mark.parametrize(
    ("log", "error"), [(True, TypeError), ("", ValueError), ("s3://logs", ValueError)]
)
def test_bad_argument(log, error):
    with pytest.raises(error, match='log takes a folder or "stderr"'):
        safe_exc.install(log=log)


@isolated
def test_nothing_more_loads_while_nothing_fails():
    safe_exc.install(log="failures")
    with ProcessPoolExecutor(1, QUICK) as pool:
        pool.submit(int).result()
    assert (Path("failures").exists(), "safe_exc._log.entry" in sys.modules) == (False, False)


@pytest.mark.skipif(WINDOWS or os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_file_is_not_written_to(tmp_path):
    with safe_exc.install(log=tmp_path):
        log_failure(error := raised(KeyError()))
        os.chown(next(tmp_path.iterdir()), 12345, -1)
        with pytest.warns(RuntimeWarning, match="another user"):
            log_failure(error)
    assert logged(tmp_path).total() == 1
