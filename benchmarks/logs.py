"""The speed and memory of ``show --summary`` on a log: ``python benchmarks/logs.py``."""

import argparse
import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from everyday import chained, own_reducer, ten_frames_deep, typo
from timing import caught

import safe_exc

RUNS = 9
LOOP = """
import sys
count = 0
with open(sys.argv[1], encoding="utf-8") as file:
    for line in file:
        if "Traceback" in line:
            count += 1
print(count)
"""
WORDS = "Task (retry) cache_hit, File ERROR max_rows +3 worker Exit timeout, the of index".split()  # noqa: SIM905


def request(number: int) -> str:
    return f'INFO api: "GET /orders/{number} HTTP/1.1" 200 in {number % 97} ms'


def wordy(number: int) -> str:
    """Has every character from which the search for a failure starts, so none can be skipped."""
    return f"INFO jobs: {' '.join(random.Random(number).choices(WORDS, k=7))}"


def stretch(record: Callable[[int], str], records_for_each_failure: int) -> str:
    """A stretch of a container's log with three failures, one of them as JSON."""
    lines: list[str] = []
    for number, fail in enumerate([chained, own_reducer, typo]):
        exc = caught(ten_frames_deep(fail))
        lines += map(record, range(records_for_each_failure))
        if number:
            lines += "".join(traceback.format_exception(exc)).splitlines()
        else:
            lines.append(f"ERROR api: failed {json.dumps(safe_exc.to_dict(exc))}")
    return "".join(
        f"2026-03-01T09:00:{n % 60:02}.{n % 1000:03}Z web-1 | {x}\n" for n, x in enumerate(lines)
    )


def run(command: list[str]) -> tuple[float, float, bytes]:
    """Its seconds from start to exit, its peak megabytes, and its output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_maxrss / 1e3, output


def measure(path: Path, megabytes: int, record: Callable[[int], str], spacing: int) -> None:
    text = stretch(record, spacing)
    repeats = max(round(megabytes * 10**6 / len(text)), 1)
    with path.open("w") as file:
        file.writelines(text for _ in range(repeats))
    del text  # A child's peak starts at what this process holds.
    commands = (
        ["grep", "-c", "Traceback", str(path)],
        [sys.executable, "-c", LOOP, str(path)],
        [sys.executable, "-m", "safe_exc", "show", "--summary", "--json", str(path)],
    )
    rounds = [list(map(run, commands)) for _ in range(RUNS)]
    (grep, *_), (loop, *_), (took, memory, output) = map(min, zip(*rounds, strict=True))
    assert [row["count"] for row in json.loads(output)] == [repeats] * 3
    print(
        f"Log of {path.stat().st_size / 1e6:,.0f} MB, {record.__name__}, {3 * repeats:,} failures: "
        f"grep {grep:.2f} s, loop {loop:.2f} s, show {took:.2f} s ({took / loop:.1f} times), "
        f"in {memory:.0f} MB of memory"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    is_quick = parser.parse_args().quick
    size, rare = (1, 1000) if is_quick else (100, 10_000)
    compileall.compile_dir(Path(safe_exc.__file__).parent, quiet=2)  # As an installer does.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "app.log")
        measure(path, size, request, rare)
        measure(path, 10 * size, request, rare)
        measure(path, size, wordy, rare)
        measure(path, size, request, rare // 10)


if __name__ == "__main__":
    main()
