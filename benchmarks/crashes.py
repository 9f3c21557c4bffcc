"""What ``crashes=True`` costs on trivial tasks: ``python benchmarks/crashes.py``.

Each run is a new process. It times a pool of two workers from its start to its end, or some plain
processes, one after another.
"""

import argparse
import compileall
import statistics
import subprocess
import sys

import safe_exc

PROGRAM = """
{first_line}
import concurrent.futures.process, multiprocessing.pool, time
context = multiprocessing.get_context({method!r})
start = time.perf_counter()
{work}
print(time.perf_counter() - start)
"""
WORK = {
    "ProcessPoolExecutor": """
with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
    [future.result() for future in [pool.submit(abs, n) for n in range({tasks})]]
""",
    "multiprocessing.Pool": """
with context.Pool(2) as pool:
    [result.get() for result in [pool.apply_async(abs, [n]) for n in range({tasks})]]
""",
    "multiprocessing.Process": """
for n in range({tasks} // 500 + 1):
    process = context.Process(target=abs, args=[n])
    process.start()
    process.join()
""",
}
CONTENDERS = {
    "bare": "",
    "install()": "import safe_exc; safe_exc.install()",
    "crashes=True": "import safe_exc; safe_exc.install(crashes=True)",
}


def seconds(**parts: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM.format(**parts)]))


def report(work: str, method: str, rounds: int) -> None:
    """Each contender's median, and the median of its ratios to the first in each round."""
    lines = CONTENDERS.values()
    results = [
        [seconds(first_line=line, method=method, work=work) for line in lines]
        for _ in range(rounds)
    ]
    for n, name in enumerate(CONTENDERS):
        median = statistics.median(times[n] for times in results)
        ratio = statistics.median(times[n] / times[0] for times in results)
        print(f"  {name:<16}{median:6.2f} s {ratio:6.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    tasks, rounds = (10, 1) if parser.parse_args().quick else (10_000, 40)
    compileall.compile_dir(safe_exc.__path__[0], quiet=1)  # As pip does. Each worker imports it.
    for name, work in WORK.items():
        for method in "fork", "spawn":
            print(f"{tasks} tasks on {name}, by {method}")
            report(work.format(tasks=tasks), method, rounds)


if __name__ == "__main__":
    main()
