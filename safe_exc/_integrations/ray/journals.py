"""The journals of Ray's workers, on their own node.

A worker's parent is the raylet, which runs no Python. So the journal has a name, the worker's id,
in Ray's folder for the session. Ray has pointed ``faulthandler`` at the worker's log, and we leave
it there. A worker holds a lock on its journal, which tells any other process that it is alive.
"""

import contextlib
import functools
import importlib
import os
import re
import time
from typing import Any

from ... import dumps
from ..._crashes.death import death_of
from ..._crashes.journal import MAX_DUMP, RESERVED, Journal
from ..._crashes.story import Story, story_in
from ..._crashes.worker import Recorder
from ..._installed import INSTALLED, complete_policy
from ..._traceback.dump import running_thread
from ..._util.attempt import or_else
from ..._util.cpython import IS_WINDOWS
from ...integrations import Patch, ignore_errors
from .._deaths import crash_hook

# How many seconds a dead worker's journal stays, since each caller of an actor may ask for it.
KEPT_FOR = 300


def folder_of(node: Any) -> str:
    return os.path.join(node.get_session_dir_path(), "safe_exc")


@crash_hook("ray", "ray._private.worker")
def note_tasks(module: Any, patch: Patch) -> None:
    """Ray puts a task's name in the process's title from before it loads its arguments."""
    if IS_WINDOWS:  # These journals need ``flock``.
        patch.needless()
        return
    bare, worker = module._changeproctitle, module.global_worker

    @functools.cache  # One try is enough.
    def start_recording() -> None:
        with ignore_errors():
            journal = _create(folder_of(worker.node), worker.worker_id.hex())
            INSTALLED.recorder = Recorder(journal, dumps_in=worker.get_err_file_path())
            INSTALLED.recorder.write_facts()
            _note_exits(patch)
            complete_policy()

    def begin(title: str) -> Any:
        if INSTALLED.recorder is None and worker.mode == module.WORKER_MODE:
            start_recording()
        task, recorder = worker.core_worker.get_current_task_id().hex(), INSTALLED.recorder
        return recorder and recorder.begin([title.removeprefix("ray::")], task)

    class Running:
        def __init__(self, title: str, *args: Any) -> None:
            self.title, self.theirs = title, bare(title, *args)

        def __enter__(self) -> Any:
            self.slot = or_else(None, begin, self.title)
            return self.theirs.__enter__()

        def __exit__(self, kind: Any, *rest: Any) -> Any:
            if INSTALLED.recorder is not None and kind is not SystemExit:
                INSTALLED.recorder.end(self.slot)
            return self.theirs.__exit__(kind, *rest)

    patch.attribute(module, "_changeproctitle", Running)


def _note_exits(patch: Patch) -> None:
    """Ray keeps no exit status."""
    bare = os._exit

    @functools.wraps(bare)
    def exit_and_note(status: int) -> None:
        if INSTALLED.recorder is not None and isinstance(status, int):
            INSTALLED.recorder.is_ending(status % 256)
        bare(status)

    exit_and_note.__module__ = "os"  # So that it pickles by a name that leads to it.
    patch.attribute(os, "_exit", exit_and_note)


def _create(folder: str, name: str) -> Journal:
    import fcntl  # Windows lacks it.

    os.makedirs(folder, 0o700, exist_ok=True)
    _sweep(folder)
    descriptor = os.open(os.path.join(folder, name), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    (journal := Journal(descriptor)).reserve()
    return journal


def _sweep(folder: str) -> None:
    """Remove the journals of workers that we have known to be dead for a while."""
    import fcntl  # Windows lacks it.

    for path in [os.path.join(folder, name) for name in os.listdir(folder)]:
        with contextlib.suppress(OSError), open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            status = os.fstat(file.fileno())
            if status.st_size == RESERVED:  # One more byte marks it, and sets its time to now.
                file.truncate(RESERVED + 1)
                if INSTALLED.options.logs:
                    or_else(None, _log_if_crashed, file, path)
            elif time.time() - status.st_mtime > KEPT_FOR:
                os.remove(path)


def _log_if_crashed(file: Any, path: str) -> None:
    """Nobody may ever ask about it. With no sign of a crash, Ray may have meant to end it."""
    story = story_in(Journal(file.fileno()), 0)
    story.pid = story.facts.get("pid", 0)
    story.add_the_end(None, _dump_of(story))
    if story.tasks and (story.status or story.memory_ran_out):
        _death(story, path)


def _death(story: Story, path: str) -> BaseException:
    """Several processes can read one journal. The first to make a file beside it logs the death."""
    if INSTALLED.options.logs:
        with contextlib.suppress(OSError), open(f"{path}.logged", "xb"):
            return death_of(story)
    return death_of(story, log=False)


@crash_hook("ray", "ray._private.node")
def remove_with_the_cluster(module: Any, patch: Patch) -> None:
    def kill_all_processes(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if INSTALLED.options.logs:  # First, or each running task would seem to have died.
            or_else(None, _sweep, folder_of(self))
        original(self, *args, **kwargs)
        if self.head:
            importlib.import_module("shutil").rmtree(folder_of(self), ignore_errors=True)

    patch.around(module.Node, "kill_all_processes", kill_all_processes, "self")


def read_death(folder: str, dead: list[tuple[str, int, int | None]], task: str) -> bytes | None:
    """Return the ``WorkerDied`` of the first worker that had this task, or any task if it is "".

    `dead` has the id and pid of some workers of this node, and the status if Ray knows it.
    """
    for name, pid, status in dead:
        with contextlib.suppress(FileNotFoundError), open(os.path.join(folder, name), "rb") as file:
            story = story_in(Journal(file.fileno()), pid)
            if story.phase and (not task or task in story.keys):
                story.add_the_end(status, _dump_of(story))
                died = _death(story, file.name)
                _sweep(folder)
                return dumps(died)
    return None


def _dump_of(story: Story) -> bytes:
    """Return the end of the worker's log, unless the dump there is that of its child."""
    with contextlib.suppress(OSError), open(story.facts.get("dumps_in") or "", "rb") as log:
        size = log.seek(0, os.SEEK_END)
        log.seek(max(min(story.position, size), size - MAX_DUMP, 0))
        text = log.read(MAX_DUMP)
        # Ray's own handler writes first, with the pid, unless it has been switched off.
        pids = re.findall(rb" E (\d+) \d+\] logging\.cc", text)
        if int(pids[-1]) == story.pid if pids else running_thread(text).is_whole:
            return text
    return b""
