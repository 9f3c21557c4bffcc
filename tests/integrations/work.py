"""The module that workers import. SAFE_EXC_MODE says which one line it uses."""

import os
import traceback
from pathlib import Path

from failures import FAILURES, LoadsBadly, fails_to_load
from helpers import caught

import safe_exc
from safe_exc._model import capture

MODE = os.environ.get("SAFE_EXC_MODE")
if MODE in ("install", "broken"):
    safe_exc.install()
if MODE == "broken":  # Every hook then raises, so the library's own path must run.
    capture.read_state = None
guard = safe_exc.entrypoint if MODE == "entrypoint" else lambda func: func


@guard
def fail(name):
    {**FAILURES, "fails_to_load": (fails_to_load,)}[name][0]()


NAMES = [*FAILURES, "fails_to_load"]


def chain_of(exc):
    """Class, message and frames of each cause, without the engine's own frames."""
    seen, chain = set(), []
    while exc is not None and id(exc) not in seen:
        seen.add(id(exc))
        frames = traceback.extract_tb(exc.__traceback__)
        ours = [(f.name, f.line) for f in frames if f.filename.endswith("failures.py")]
        text = traceback.format_exception_only(type(exc), exc)[-1]
        chain.append((text.partition(" at 0x")[0], ours))
        exc = exc.__cause__
    return chain


def assert_whole(name, got):
    func, expressions = FAILURES.get(name, (fails_to_load, ["e.step"]))
    local = caught(func)
    assert isinstance(got, Exception), (name, got)
    assert chain_of(got) == chain_of(local), (name, chain_of(got), chain_of(local))
    assert isinstance(got, type(local).__base__ if name == "local_class" else type(local)), name
    for text in expressions:
        assert repr(eval(text, {"e": got})) == repr(eval(text, {"e": local})), (name, text)
    assert safe_exc.origin(got).pid != os.getpid()


@guard
def mixed(number):
    """Every third call succeeds. A failure holds a megabyte, so that a leak would show."""
    ballast = bytearray(b"x" * 10**6)
    if number % 3 == 0:
        return number, os.getpid(), resident_bytes()
    try:
        fail(NAMES[number % len(NAMES)])
    except Exception as exc:
        vars(exc)["number"] = number, len(ballast), LoadsBadly()
        raise


def resident_bytes():
    import psutil

    return psutil.Process().memory_info().rss


def assert_all_accounted_for(outcomes, workers):
    assert len(outcomes) == 2000
    memory, senders = {}, set()
    for number, outcome in enumerate(outcomes):
        if number % 3 == 0:
            assert outcome[0] == number
            memory.setdefault(outcome[1], []).append(outcome[2])
        else:
            assert outcome.number[0] == number
            senders.add(safe_exc.origin(outcome).pid)
    assert len(senders | set(memory)) <= workers, "a worker died"
    for samples in memory.values():
        # The collector runs now and then, so compare the low points. A leak would be 300 MB.
        quarter = len(samples) // 4
        growth = min(samples[-quarter:]) - min(samples[quarter : 2 * quarter])
        print(f"growth: {growth / 1e6:.1f} MB")
        assert growth < 60e6


def count_call(path):
    with Path(path).open("a") as file:
        file.write("x")
        return file.tell()


@guard
def exhaust_descriptors():
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    try:
        while True:
            os.open(os.devnull, os.O_RDONLY)
    except OSError as error:
        raise RuntimeError("cannot open the shard") from error


def assert_as_the_mode_says(name, got, bare):
    """With no working hook, `got` must be of the class that the bare library raises."""
    if MODE in ("bare", "broken"):
        assert (type(got).__name__, safe_exc.origin(got)) == (bare, None), repr(got)
    else:
        assert_whole(name, got)


def fail_as_rank(_rank, name):
    fail(name)


class Rows:
    def __init__(self, name):
        self.name = name

    def __len__(self):
        return 1

    def __getitem__(self, _index):
        fail(self.name)


class Actor:
    def run(self, name):
        fail(name)

    @property
    def state(self):
        fail("classic")
