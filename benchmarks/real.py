"""Failures that other projects raise, beside tblib: ``python benchmarks/real.py [MODULE...]``.

It runs these ``unittest`` modules, and keeps one exception for each class and raising line that
``assertRaises`` catches. Nobody chose those failures, so they are as shallow and as varied as real
ones.
"""

import argparse
import contextlib
import gc
import io
import multiprocessing
import pickle
import statistics
import time
import traceback
import unittest
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import tblib.pickling_support
from timing import caught

import safe_exc
from safe_exc.integrations import wrap

NAMES = "configparser csv enum fractions ipaddress json pathlib re statistics struct urlparse uuid"
MODULES = [f"test.test_{name}" for name in NAMES.split()]

WAYS: dict[str, Callable[[BaseException], Any]] = {
    "tblib": lambda exc: pickle.loads(pickle.dumps(exc)),
    "engine": lambda exc: pickle.loads(ForkingPickler.dumps(wrap(exc, ForkingPickler))),
    "dumps": lambda exc: safe_exc.loads(safe_exc.dumps(exc)),
    "install": lambda exc: pickle.loads(pickle.dumps(exc)),
}
INSTALLS = {"tblib": tblib.pickling_support.install, "install": safe_exc.install}
# The seconds for a failure's first round trip and for its best, or None if it did not arrive.
Times = tuple[float, float] | None


def harvest(modules: list[str]) -> list[BaseException]:
    found: dict[object, tuple[BaseException, Any]] = {}
    manager: Any = type(unittest.TestCase().assertRaises(Exception))  # noqa: PT027
    leave = manager.__exit__

    def keep(self: Any, kind: Any, exc: Any, tb: Any) -> Any:
        if exc is not None:
            *_, (frame, line) = traceback.walk_tb(tb)
            found.setdefault((kind.__qualname__, frame.f_code.co_filename, line), (exc, tb))
        return leave(self, kind, exc, tb)

    manager.__exit__ = keep
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        unittest.defaultTestLoader.loadTestsFromNames(modules).run(unittest.TestResult())
    return [exc.with_traceback(tb) for exc, tb in found.values()]


def round_trips(send: Callable[[BaseException], Any], exc: BaseException, rounds: int) -> Times:
    times = []
    for _ in range(1 + rounds):
        start = time.perf_counter()
        try:
            arrived = send(exc)
        except Exception:
            return None
        times.append(time.perf_counter() - start)
    return (times[0], min(times[1:])) if type(arrived).__name__ == type(exc).__name__ else None


def measure(way: str, failures: list[BaseException], rounds: int) -> list[Times]:
    """In a forked child, so that no way finds the caches that another has filled."""

    def work() -> None:
        INSTALLS.get(way, bool)()
        gc.disable()
        WAYS[way](caught(lambda: 1 / 0))
        writer.send([round_trips(WAYS[way], exc, rounds) for exc in failures])

    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    writer.close()
    times: list[Times] = reader.recv()
    child.join()
    return times


def best(tries: tuple[Times, ...]) -> Times:
    return None if None in tries else tuple(map(min, zip(*tries, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument("--quick", action="store_true", help="one round, to see that it runs")
    options = parser.parse_args()
    failures, rounds = harvest(options.modules), 1 if options.quick else 7
    if not failures:
        parser.error("these modules are missing, or never use assertRaises")
    depth = statistics.median(len(list(traceback.walk_tb(exc.__traceback__))) for exc in failures)
    print(f"{len(failures)} failures, with a median of {depth:.0f} frames")
    runs = [{way: measure(way, failures, rounds) for way in WAYS} for _ in range(rounds)]
    times = {way: [*map(best, zip(*(run[way] for run in runs), strict=True))] for way in WAYS}
    shared = [n for n in range(len(failures)) if all(times[way][n] for way in WAYS)]
    means = {
        way: [statistics.geometric_mean(times[way][n][which] for n in shared) for which in (0, 1)]
        for way in WAYS
    }
    print(f"{'':8}{'Arrived':>11}{'First, µs':>11}{'Again, µs':>11}{'Times tblib, again':>20}")
    for way, (first, again) in means.items():
        arrived, ratio = sum(map(bool, times[way])), means["tblib"][1] / again
        print(f"{way:8}{arrived:11}{first * 1e6:11.0f}{again * 1e6:11.0f}{ratio:20.2f}")


if __name__ == "__main__":
    main()
