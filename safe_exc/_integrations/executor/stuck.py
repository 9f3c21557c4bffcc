"""A worker that is killed at the wrong moment leaves an executor waiting, where it should break."""

import functools
import io
import os
import pickle
import sys
import time
from typing import Any

from ..._util.cpython import IS_WINDOWS, take_message
from ...integrations import Patch
from .._deaths import crash_hook, waiter_for
from .._shared import loaded
from .broken import ended_workers

# How many seconds a living worker gets to go on with its message, or to release a lock.
PATIENCE = 1.0


class _HalfAMessageError(Exception):
    """A worker has died, and no more of the message has come."""


@crash_hook("concurrent.futures", "concurrent.futures.process")
@crash_hook("joblib", "joblib.externals.loky.process_executor")
@crash_hook("loky", "loky.process_executor")
def stop_reading_half_a_result(module: Any, patch: Patch) -> None:
    """The executor looks at its workers only between results. So we give it None for this one."""

    def run(original: Any, self: Any) -> None:
        pipe, for_this_run = self.result_queue._reader, Patch()
        receive, wait_for_more = pipe._recv_bytes, waiter_for(pipe)

        def read(descriptor: int, size: int) -> bytes:
            while True:
                try:
                    return os.read(descriptor, size)
                except BlockingIOError:
                    if not wait_for_more(PATIENCE) and ended_workers(self):
                        raise _HalfAMessageError from None

        def receive_or_none(*args: Any) -> Any:
            try:
                message = take_message(pipe.fileno()) if IS_WINDOWS else receive(*args)
            except _HalfAMessageError:
                message = None
            return message or io.BytesIO(pickle.dumps(None))

        for_this_run.attribute(pipe, "_recv_bytes", receive_or_none)
        if not IS_WINDOWS:
            for_this_run.attribute(pipe, "_recv", functools.partial(pipe._recv, read=read))
            os.set_blocking(pipe.fileno(), False)
        try:
            original(self)
        finally:
            for_this_run._undo_all()

    patch.around(module._ExecutorManagerThread, "run", run, "self")


@crash_hook("concurrent.futures", "concurrent.futures.process")
def finish_shutting_down(module: Any, patch: Patch) -> None:
    def shutdown_workers(original: Any, self: Any) -> None:
        """Each worker needs two locks to hear that it should end, and to say that it has."""
        original(self)
        workers, freed_at = list(self.processes.values()), time.monotonic()
        wait, ended = loaded("multiprocessing.connection").wait, set()
        while living := [w.sentinel for w in workers if w.sentinel not in ended and w.is_alive()]:
            ended.update(wait(living, 0.05))
            if time.monotonic() - freed_at > PATIENCE and any(each.exitcode for each in workers):
                for lock in filter(None, (self.call_queue._rlock, self.result_queue._wlock)):
                    lock.acquire(True, PATIENCE)  # If that fails, a dead worker holds it.
                    lock.release()
                freed_at = time.monotonic()
        # Or its thread can wait for ever to write a task. Any sooner, and a ``submit`` that is
        # starting a worker would fail with an error about this pipe.
        if sys.version_info < (3, 12):  # Later ones do this themselves.
            self.call_queue._reader.close()

    patch.around(module._ExecutorManagerThread, "shutdown_workers", shutdown_workers, "self")
