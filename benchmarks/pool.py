"""What failures cost through a real pool, beside bare and tblib: ``python benchmarks/pool.py``.

Each run is a new process. It counts the CPU time of a ``ProcessPoolExecutor``'s caller and of its
two workers, from the start of the pool to its end.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
{first_line}
import concurrent.futures.process, json, multiprocessing, resource, time

def message(n):
    raise ValueError(f"row {{n}} is bad")

def with_a_cause(n):
    try:
        dict()[n]
    except KeyError as error:
        raise LookupError(f"row {{n}} is missing") from error

def own_reducer(n):
    json.loads(f"[{{n}}, ")

def cpu():
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + workers.ru_utime + workers.ru_stime

start = cpu()
with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
    errors = [future.exception() for future in [pool.submit({task}, n) for n in range({tasks})]]
print(cpu() - start)
assert all(bool(error.__traceback__) == {has_frames} for error in errors)
"""
TASKS = "message", "with_a_cause", "own_reducer"
CONTENDERS = {
    "bare": "",
    "tblib": "import tblib.pickling_support; tblib.pickling_support.install()",
    "safe_exc": "import safe_exc",
}


def seconds(name: str, task: str, tasks: int) -> float:
    is_ours = name == "safe_exc"
    program = PROGRAM.format(
        first_line=CONTENDERS[name], task=task, tasks=tasks, has_frames=is_ours
    )
    variables = {**os.environ, "SAFE_EXC": str(int(is_ours))}
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "job.py")  # A file, since a real task has source to print.
        script.write_text(program)
        return float(subprocess.check_output([sys.executable, script], env=variables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    tasks, rounds = (10, 1) if parser.parse_args().quick else (2000, 21)
    print(f"{tasks} failures: bare's CPU time, and the median ratio to it within a round")
    for task in TASKS:
        runs = [{name: seconds(name, task, tasks) for name in CONTENDERS} for _ in range(rounds)]
        print(f"{task:14}{statistics.median(run['bare'] for run in runs):.2f} s", end="")
        for name in "tblib", "safe_exc":
            ratio = statistics.median(run[name] / run["bare"] for run in runs)
            print(f"   {name} {ratio:.2f}", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
