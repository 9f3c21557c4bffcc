"""Tell a task's own frames from its caller's and its engine's.

We go by file names alone, so the answer is the same for a printed traceback, on any machine.
"""

import functools
from collections.abc import Iterable

from .._util.lazy import lazy_pattern
from .sites import WORKER

# A frame's file and function.
Place = tuple[str, str]

# The folder of Windows' standard library, which has a small "l" up to Python 3.10.
_ON_WINDOWS = r"(?:^|/)Lib|^\w:.*/lib"
# A folder of libraries. Ray's compiled frames are in "python/ray".
_LIBRARY = rf"(?:(?:-packages|\.zip|{_ON_WINDOWS}|/lib(?:64)?/python[\d.]+t?|^python)/|^<frozen )"
_ENGINES = (
    "multiprocessing|multiprocess|concurrent|billiard|joblib|loky|pebble|anyio|mpi4py|submitit"
    "|ray|dask|distributed|pyspark|celery|rq|dramatiq|huey|taskiq|arq|temporalio"
    "|torch/(?:_utils|utils/data|multiprocessing|distributed/elastic)"
)
_ENGINE = lazy_pattern(rf"{_LIBRARY}(?:{_ENGINES})[/.]")
# What stands between some engines and a task, and is common in other programs too.
_BETWEEN = lazy_pattern(
    rf"{_LIBRARY}(?:asyncio|contextlib|runpy|threading|unittest)[/.>]|/safe_exc/_|^<safe_exc"
)


@functools.lru_cache(maxsize=4096)
def _is_engines(file: str) -> bool:
    return _ENGINE.search(file.replace("\\", "/")) is not None


@functools.lru_cache(maxsize=4096)
def is_tasks(file: str) -> bool:
    """Whether a frame in this file can be a task's own."""
    return not _is_engines(file) and _BETWEEN.search(file.replace("\\", "/")) is None


def after_the_caller(places: list[Place]) -> list[Place] | None:
    """Return the frames from the worker on, or None if nothing shows that there was a worker.

    That is the last ``<worker>`` frame, or else an engine's frame that led on to other code.
    """
    marks = [position for position, (_, function) in enumerate(places) if function == WORKER]
    if marks:
        return places[marks[-1] + 1 :]
    start = next((n for n, (file, _) in enumerate(places) if _is_engines(file)), len(places))
    return places[start:] if without_the_engine(places[start:]) else None


def without_the_engine(places: Iterable[Place]) -> list[Place]:
    return [place for place in dict.fromkeys(places) if is_tasks(place[0])]


def tasks_own(places: list[Place]) -> list[Place]:
    in_worker = after_the_caller(places)
    return without_the_engine(places if in_worker is None else in_worker)
