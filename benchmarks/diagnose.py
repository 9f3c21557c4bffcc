"""Set ``diagnose`` beside Ray's own inspector: ``python benchmarks/diagnose.py``. Starts no Ray."""

from __future__ import annotations

import dataclasses
import functools
import io
import socket
import sqlite3
import sys
import threading
from collections.abc import Iterator

import ray.cloudpickle
from loguru import logger
from ray.util import inspect_serializability

import safe_exc

LOCK = threading.Lock()


@dataclasses.dataclass
class Job:
    state: object


@dataclasses.dataclass(slots=True)
class Slotted:
    state: object


class QuotaError(Exception):
    def __init__(self, user: str, limit: int) -> None:
        super().__init__(f"{user} is over {limit}")


def train() -> None:
    logger.info("training")


def locked() -> object:
    return LOCK


def objects() -> Iterator[tuple[str, object]]:
    database = sqlite3.connect(":memory:")

    def query() -> object:
        return database

    def send(sock: object = socket.socket()) -> object:
        return sock

    yield "A global lock", locked
    yield "A connection in a closure", query
    yield "A socket as a default", send
    yield "A logger, after a tee", train
    yield "A partial's keyword", functools.partial(print, file=LOCK)
    yield "A list in a dict", {"jobs": [1, LOCK]}
    yield "A dict in an attribute", Job({"rows": (n for n in ())})
    yield "A slot", Slotted(LOCK)
    yield "Five objects deep", Job(Job(Job(Job(Job(LOCK)))))
    yield "Two culprits", Job([LOCK, threading.local()])
    yield "Pickles, but does not load", Job(QuotaError("ann", 5))


def cell(path: str, blamed: type) -> str:
    return f"{f'``{path}``' if path else 'The whole object'} (``{blamed.__name__}``)"


def main() -> None:
    sys.stderr = io.StringIO()  # What a tee does to loguru's handler.
    try:
        for name, obj in objects():
            fine, failures = inspect_serializability(obj, print_file=io.StringIO())
            named = sorted(cell(".".join(map(str, f.path)), type(f.obj)) for f in failures)
            theirs = "Says that it is fine" if fine else ", ".join(named) or "Names nothing"
            found = safe_exc.diagnose(obj, pickler=ray.cloudpickle)
            ours = ", ".join(cell(culprit.path, culprit.type) for culprit in found)
            print(f"   * - {name}\n     - {ours}\n     - {theirs}")
    finally:
        sys.stderr = sys.__stderr__


if __name__ == "__main__":
    main()
