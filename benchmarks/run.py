"""Measure safe_exc beside tblib and plain pickle: ``python benchmarks/run.py``."""

from __future__ import annotations

import argparse
import gc
import importlib.util
import itertools
import pickle
import platform
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
import tracemalloc
from collections.abc import Callable, Iterator
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import TracebackType
from typing import Any

import cloudpickle
import dill
import numpy
import tblib
from timing import best_of, caught, dispatch_tables, use

import safe_exc

Row = tuple[str, str, str, bool]
_modules = itertools.count()


class Sample:
    def __init__(self, key: int) -> None:
        self.key = key


def load_module(folder: Path, source: str) -> Any:
    """From a real file, so that there are source lines to carry."""
    path = folder / f"sites_{next(_modules)}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def distinct_frames(folder: Path, count: int) -> Callable[[], object]:
    """A function that `caught` turns into an exception with `count` distinct frames."""
    calls = [f"def step_{n}():\n    return step_{n + 1}() + 1\n" for n in range(count - 2)]
    last = f"def step_{count - 2}():\n    raise ValueError('the upstream service is down')\n"
    return load_module(folder, "\n".join([*calls, last])).step_0


def chain(fail: Callable[[], object], length: int) -> Exception:
    errors = [caught(fail) for _ in range(length)]
    for cause, exc in itertools.pairwise(errors):
        exc.__cause__ = exc.__context__ = cause
    return errors[-1]


def round_trips(table: dict[type, Any], errors: list[Exception], *, printed: bool = False) -> float:
    use(table)
    start = time.perf_counter()
    for exc in errors:
        if printed:
            traceback.format_exception(exc)
        pickle.loads(pickle.dumps(exc))
    return (time.perf_counter() - start) / len(errors)


def micros(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {seconds * 1e6:,.1f}" for name, seconds in times.items()) + " µs"


def speed(folder: Path, tables: dict[str, Any], rounds: int) -> Iterator[Row]:
    for count in (2, 31, 101):
        exc = caught(distinct_frames(folder, count))
        timers = {k: lambda t=t, e=exc: round_trips(t, [e] * 50) for k, t in tables.items()}
        times = best_of(rounds * 4, timers)
        ratio = times["tblib"] / times["safe_exc"]
        yield f"{count} frames", micros(times), f"{ratio:.1f} times as fast", True


def first_sight(folder: Path, tables: dict[str, Any], rounds: int) -> Iterator[Row]:
    def fresh(name: str) -> float:
        errors = [caught(distinct_frames(folder, 11)) for _ in range(20)]
        return round_trips(tables[name], errors, printed=name == "tblib")

    timers = {"tblib and format": lambda: fresh("tblib"), "safe_exc": lambda: fresh("safe_exc")}
    times = best_of(rounds, timers)
    ratio = times["tblib and format"] / times["safe_exc"]
    yield "11 new call sites", micros(times), f"{ratio:.1f} times as fast", True


def size(folder: Path, tables: dict[str, Any]) -> Iterator[Row]:
    exc, sizes = caught(distinct_frames(folder, 31)), {}
    for name, table in tables.items():
        use(table)
        sizes[name] = len(pickle.dumps(exc))
    ratio = sizes["safe_exc"] / sizes["tblib"]
    measured = ", ".join(f"{name} {count:,}" for name, count in sizes.items())
    yield "Bytes, 31 frames", measured, *at_most(ratio, 2)


def scaling(folder: Path, tables: dict[str, Any], large: int) -> Iterator[Row]:
    fail = distinct_frames(folder, 2)

    def frames(count: int) -> Exception:
        exc = caught(fail)
        tb = first = exc.__traceback__
        for _ in range(count):
            tb = TracebackType(tb, first.tb_frame, first.tb_lasti, first.tb_lineno)
        return exc.with_traceback(tb)

    def members(count: int) -> Exception:
        return ExceptionGroup("batch", [caught(fail) for _ in range(count)])  # noqa: F821

    def peak(exc: Exception) -> int:
        tracemalloc.start()
        round_trips(tables["safe_exc"], [exc])
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    def timed(exc: Exception) -> float:
        gc.collect()
        return round_trips(tables["safe_exc"], [exc])

    def mean_time(exc: Exception, runs: int) -> float:
        return statistics.mean(timed(exc) for _ in range(runs))

    def growth(make: Callable[[int], Exception]) -> tuple[float, float, float]:
        """Small runs surround the large one, so that both see the machine at the same speed."""
        # One at a time, so that the collector does not charge the small one for the large one.
        plan = (large // 10, 5), (large, 1), (large // 10, 5)
        before, big, after = (mean_time(make(count), runs) for count, runs in plan)
        small = (before + after) / 2
        return big / small, small, big

    shapes = {"Chain": lambda n: chain(fail, n), "Frames": frames, "Group members": members}
    for name, make in shapes.items():
        ratio, small, big = statistics.median_low(growth(make) for _ in range(3))
        gc.disable()
        uncollected = growth(make)[0]
        gc.enable()
        memory = peak(make(large)) / peak(make(large // 10))
        yield (
            f"{name}, {large // 10:,} to {large:,}",
            f"{small * 1e3:,.0f} to {big * 1e3:,.0f} ms",
            f"time {ratio:.1f} ({uncollected:.1f} with gc off), memory {memory:.1f} (at most 15)",
            max(ratio, memory) <= 15,
        )


def overhead(rounds: int) -> Iterator[Row]:
    def work(x: int) -> int:
        return x

    def bare(*args: Any, **kwargs: Any) -> int:
        return work(*args, **kwargs)

    def calls(func: Callable[[int], int]) -> float:
        start = time.perf_counter()
        for n in range(50_000):
            func(n)
        return (time.perf_counter() - start) / 50_000

    guarded = safe_exc.entrypoint(work)
    times = best_of(rounds, {"wrapper": lambda: calls(bare), "entrypoint": lambda: calls(guarded)})
    ratio = times["entrypoint"] / times["wrapper"]
    measured = ", ".join(f"{name} {seconds * 1e9:.0f}" for name, seconds in times.items()) + " ns"
    yield "A call that succeeds", measured, *at_most(ratio, 1.5)


def python(*args: object) -> float:
    return float(subprocess.check_output([sys.executable, *map(str, args)], timeout=600))


def healthy_objects(rounds: int, count: int) -> Iterator[Row]:
    """What our ``reducer_override`` costs a message that holds no exception."""
    rows = [Sample(n) for n in range(count)]
    picklers = {"ForkingPickler": ForkingPickler, "cloudpickle": cloudpickle, "dill": dill}
    for name, pickler in picklers.items():

        def sent(pickler: Any = pickler) -> float:
            gc.collect()
            start = time.process_time()
            pickle.loads(pickler.dumps(rows))
            return time.process_time() - start

        def hooked() -> float:
            with safe_exc.install():
                return sent()

        times = best_of(rounds, {"bare": sent, "installed": hooked})
        ratio = times["installed"] / times["bare"]
        measured = ", ".join(f"{name} {seconds * 1e3:.0f}" for name, seconds in times.items())
        yield f"{count:,} objects, {name}", f"{measured} ms", *at_most(ratio, 1.25)


def large_array(megabytes: int) -> Iterator[Row]:
    exc, peaks = ValueError("bad batch"), {}
    exc.batch = numpy.ones(megabytes * 10**6, "uint8")
    for name, dumps in {"pickle": lambda e: pickle.dumps(e, 5), "dumps": safe_exc.dumps}.items():
        tracemalloc.start()
        dumps(exc)
        peaks[name] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    measured = ", ".join(f"{name} {peak:.0f}" for name, peak in peaks.items()) + " MB"
    yield f"Peak, {megabytes} MB array", measured, *at_most(peaks["dumps"] / peaks["pickle"], 1.5)


def masking(size: int) -> Iterator[Row]:
    def timed(size: int) -> float:
        exc, line = ValueError(), "GET https://api.example/v1?page=2&token=abc123 from 10.0.0.7\n"
        exc.body = line * (size // len(line))
        start = time.process_time()
        safe_exc.to_dict(exc)
        return time.process_time() - start

    times = best_of(3, {"small": lambda: timed(size // 10), "large": lambda: timed(size)})
    measured = f"{times['small'] * 1e3:.0f} to {times['large'] * 1e3:.0f} ms"
    case = f"Masking, {size / 1e7:g} to {size / 1e6:g} MB"
    yield case, measured, *at_most(times["large"] / times["small"], 15)


def at_most(ratio: float, bound: float) -> tuple[str, bool]:
    return f"{ratio:.2f} times (at most {bound})", ratio <= bound


def memory_kept(folder: Path, count: int) -> Iterator[Row]:
    sender, receiver = (
        python(__file__, "--side", side, folder, count) / 1e6 for side in ("send", "receive")
    )
    measured = f"sender {sender:.1f}, receiver {receiver:.1f} MB"
    yield f"Kept after {count:,} call sites", measured, "(under 50)", max(sender, receiver) < 50


def one_side(side: str, folder: Path, count: int) -> None:
    """Print the bytes still held after each failure has been dropped."""
    safe_exc.install()
    tracemalloc.start()
    with (folder / "failures").open("wb" if side == "send" else "rb") as file:
        if side == "send":
            source = "".join(f"def site_{n}():\n    raise ValueError({n})\n" for n in range(100))
            for _ in range(count // 100):
                module = load_module(folder, source)
                for n in range(100):
                    file.write(pickle.dumps(caught(getattr(module, f"site_{n}"))))
                Path(module.__file__).unlink()  # The receiver must hold the lines itself.
        while side == "receive" and file.peek(1):
            pickle.load(file)
    gc.collect()
    print(tracemalloc.get_traced_memory()[0])


def report(row: Row) -> None:
    case, measured, ratio, met = row
    print(f"{case:<34}{measured:<50}{ratio}{'' if met else '  MISSED'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        side, folder, count = options.side
        return one_side(side, Path(folder), int(count))
    rounds, large = (1, 1000) if options.quick else (10, 100_000)
    print(f"Python {platform.python_version()}, tblib {tblib.__version__}, {platform.machine()}")
    for row in itertools.chain(  # Before anything is installed.
        healthy_objects(min(rounds, 5), large), large_array(large // 200), masking(large * 100)
    ):
        report(row)
    tables = dispatch_tables()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for row in itertools.chain(
            speed(folder, tables, rounds),
            first_sight(folder, tables, rounds),
            size(folder, tables),
            overhead(rounds),
            scaling(folder, tables, large),
            memory_kept(folder, large),
        ):
            report(row)
    return None


if __name__ == "__main__":
    main()
