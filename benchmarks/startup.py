"""What the switch costs as Python and its workers start: ``python benchmarks/startup.py``.

It makes two empty environments, and pip installs this checkout into one of them.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent

# Prints the time from asking for a pool to the answer of its one worker. The first pool is not
# timed, since it also starts the fork server and the resource tracker.
WORKER = """
import concurrent.futures, multiprocessing, os, time
context = multiprocessing.get_context({method!r})
for _ in range(2):
    start = time.perf_counter()
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        pool.submit(os.getpid).result()
        seconds = time.perf_counter() - start
print(seconds)
"""


POOL = "import multiprocessing.pool"


class Contender(NamedTuple):
    python: Path
    switch: str | None = None
    first_line: str = ""

    def seconds(self, source: str) -> float:
        """The time that the program prints, or else the time that it takes."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SAFE_EXC", "PYTHON"))}
        if self.switch is not None:
            env["SAFE_EXC"] = self.switch
        command = [self.python, "-c", f"{self.first_line}\n{source}"]
        start = time.perf_counter()
        printed = subprocess.check_output(command, env=env, cwd=self.python.parent)
        return float(printed or time.perf_counter() - start)


def report(title: str, source: str, contenders: dict[str, Contender], rounds: int) -> None:
    """Each contender's median, and the median of its differences from the first in each round."""
    results = [[each.seconds(source) for each in contenders.values()] for _ in range(rounds)]
    print(title)
    for n, name in enumerate(contenders):
        median = statistics.median(times[n] for times in results)
        extra = statistics.median(times[n] - times[0] for times in results)
        print(f"  {name:<24}{median * 1000:7.1f} ms {extra * 1000:+7.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    rounds = 1 if parser.parse_args().quick else 30
    with tempfile.TemporaryDirectory() as folder:
        for name in "bare", "ours":
            venv.create(Path(folder, name), symlinks=True)
        bare, ours = (Path(folder, name, "bin", "python") for name in ("bare", "ours"))
        pip = [sys.executable, "-m", "pip", "--python", ours]
        subprocess.run([*pip, "install", "--quiet", ROOT], check=True)
        programs = {
            "without the package": Contender(bare),
            "SAFE_EXC unset": Contender(ours),
            "SAFE_EXC=1": Contender(ours, "1"),
        }
        report("python -c pass", "pass", programs, 10 * rounds)
        report("python -c 'import pickle'", "import pickle", programs, rounds)
        report("python -c 'import multiprocessing.pool'", POOL, programs, rounds)
        programs["install()"] = Contender(ours, None, "import safe_exc; safe_exc.install()")
        for method in "fork", "forkserver", "spawn":
            report(f"A worker by {method}", WORKER.format(method=method), programs, rounds)


if __name__ == "__main__":
    main()
