"""The speed and memory of ``show --summary`` on a log: ``python benchmarks/logs.py``."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from everyday import chained, own_reducer, ten_frames_deep, typo
from timing import caught

import safe_exc

RECORDS_FOR_EACH_FAILURE = 1000


def megabyte_or_so() -> tuple[str, int]:
    """A stretch of a container's log, and the number of failures in it. A third are JSON."""
    lines: list[str] = []
    for number, fail in enumerate([chained, own_reducer, typo] * 3):
        exc = caught(ten_frames_deep(fail))
        lines += (
            f'INFO api: "GET /orders/{n} HTTP/1.1" 200 in {n % 97} ms'
            for n in range(RECORDS_FOR_EACH_FAILURE)
        )
        if number % 3:
            lines += "".join(traceback.format_exception(exc)).splitlines()
        else:
            lines.append(f"ERROR api: failed {json.dumps(safe_exc.to_dict(exc))}")
    stamped = (
        f"2026-03-01T09:00:{n % 60:02}.{n % 1000:03}Z web-1 | {x}\n" for n, x in enumerate(lines)
    )
    return "".join(stamped), 9


def measure(megabytes: int, folder: Path) -> None:
    (text, failures), path = megabyte_or_so(), folder / "app.log"
    repeats = max(megabytes * 10**6 // len(text), 1)
    with path.open("w") as file:
        file.writelines(text for _ in range(repeats))
    command = [sys.executable, "-m", "safe_exc", "show", "--summary", "--json", str(path)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        rows = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    took, size = time.perf_counter() - start, path.stat().st_size / 1e6
    assert (len(rows), sum(row["count"] for row in rows)) == (3, failures * repeats)
    print(
        f"Log of {size:,.0f} MB with {failures * repeats:,} failures: "
        f"{size / took:.1f} MB a second, in {usage.ru_maxrss / 1e3:.0f} MB of memory"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it runs")
    size = 1 if parser.parse_args().quick else 100
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in (size, 10 * size):
            measure(megabytes, Path(folder))


if __name__ == "__main__":
    main()
