"""The same failures in real workers, without and with safe_exc."""

import concurrent.futures
import contextlib
import ctypes
import importlib
import logging
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._hooks.patch import unhooked
from .._switch.install import install
from .._util.attempt import shorten
from .._util.errors import WorkerDied

TIMEOUT = 60


class QuotaError(Exception):
    def __init__(self, user: str, limit: int) -> None:
        super().__init__(f"{user} is over the limit of {limit}")


def awkward_constructor() -> None:
    raise QuotaError("team-a", 100)


def lock_in_an_attribute() -> None:
    error = TimeoutError("the writer stalled")
    vars(error)["lock"] = threading.Lock()
    raise error


def cycle_of_causes() -> None:
    try:
        try:
            int("ten")
        except ValueError as bad_number:
            raise LookupError("row 12 is unreadable") from bad_number
    except LookupError as root:
        try:
            raise RuntimeError("the step failed") from root
        except RuntimeError:
            raise root  # noqa: B904  # Its context is now the wrapper, whose cause it is.


class Report:
    def __init__(self) -> None:
        self.rows, self.writers = 3, {"csv": threading.Lock()}


def result_that_will_not_pickle() -> Report:
    return Report()


def segmentation_fault() -> None:
    if os.name == "posix":  # So that the demo leaves no core file.
        resource = importlib.import_module("resource")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    print(ctypes.c_int.from_address(8).value)


FAILURES = (awkward_constructor, lock_in_an_attribute, cycle_of_causes, result_that_will_not_pickle)


Task = Callable[[], object]


def _in_a_pool(task: Task) -> BaseException | None:
    # A new pool each time, because some of these break it.
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task).exception(TIMEOUT)


def _call(task: Task) -> object:
    return task()


@contextlib.contextmanager
def _local_ray(ray: Any) -> Iterator[Callable[[Task], BaseException | None]]:
    remote = ray.remote(max_retries=0)(_call)

    def run(task: Task) -> BaseException | None:
        try:
            ray.get(remote.remote(task), timeout=TIMEOUT)
        except Exception as error:
            return error
        return None

    ray.init(
        address="local",
        num_cpus=1,
        num_gpus=0,
        include_dashboard=False,
        object_store_memory=10**8,
        log_to_driver=False,
        logging_level=logging.CRITICAL,
    )
    try:
        yield run
    finally:
        ray.shutdown()


def _keep_ray_on_loopback(home: str) -> None:
    """By default Ray reports usage, and asks outside addresses where it is running."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.setdefault("PYTHONUSERBASE", importlib.import_module("site").getuserbase())
    os.environ.update(
        HOME=home,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        AWS_EC2_METADATA_DISABLED="true",
    )


def _describe(caught: BaseException | None, task: Task) -> list[str]:
    if caught is None:
        return ["no error at all"]
    error = getattr(caught, "cause", caught)  # Ray's error holds the task's.
    if task is result_that_will_not_pickle:  # The task has returned, and so has no frame here.
        _, found, note = "".join(traceback.format_exception(error)).partition("safe_exc: ")
        return [_headline(error), *(found + note).partition("\n\n")[0].splitlines()]
    lines = [_headline(error), f"frames: {_frame_of(task, error, caught)}"]
    if error.__cause__ is not None:
        is_text = "RemoteTraceback" in type(error.__cause__).__name__
        lines.append(f"cause:  {'a traceback, as text' if is_text else _headline(error.__cause__)}")
    return lines


def _frame_of(task: Task, error: BaseException, caught: BaseException) -> str:
    name = task.__name__
    died = error.__cause__ if isinstance(error.__cause__, WorkerDied) else error
    if frames := [f for f in traceback.extract_tb(died.__traceback__) if f.name == name]:
        return f"{name}(), line {frames[-1].lineno}: {frames[-1].line}"
    # A bare pool puts the worker's traceback into the cause, and Ray into its own message.
    if numbers := re.findall(rf"line (\d+), in {name}\b", f"{caught.__cause__} {caught}"):
        return f"{name}(), line {numbers[-1]}, as text only"
    return "lost"


def _headline(error: BaseException) -> str:
    return shorten(f"{type(error).__name__}: {error}".splitlines()[0], 100)


def demo(*, on_ray: bool) -> int:
    with contextlib.ExitStack() as stack:
        os.environ["SAFE_EXC"] = "0"  # Or the bare workers might not be bare.
        failures = [*FAILURES, *([] if on_ray else [segmentation_fault])]
        run: Callable[[Task], BaseException | None] = _in_a_pool
        if on_ray:
            _keep_ray_on_loopback(stack.enter_context(tempfile.TemporaryDirectory()))
            try:
                ray = importlib.import_module("ray")
            except ImportError:
                print("safe_exc demo: --ray needs Ray: pip install ray", file=sys.stderr)
                return 2
            run = stack.enter_context(_local_ray(ray))
        # All the bare runs come first, since Ray keeps its workers and they keep their hooks.
        with unhooked():
            bare = [run(task) for task in failures]
        with install(crashes=not on_ray):
            covered = [run(task) for task in failures]
    print(f"What the caller gets from {'Ray' if on_ray else 'a ProcessPoolExecutor'}")
    for failure, *errors in zip(failures, bare, covered, strict=True):
        print(f"\n{failure.__name__.replace('_', ' ').capitalize()}")
        for label, error in zip(("without safe_exc", "with safe_exc"), errors, strict=True):
            print(f"  {label:<18}" + f"\n{'':<20}".join(_describe(error, failure)))
    return 0
