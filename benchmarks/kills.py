"""Kill a pool's worker from outside at a random moment, and count the programs that then hang.

Each round is a process of its own, with three workers and one SIGKILL. Its tasks are tiny, or take
or return 300 kB, and it ends its pool in one of the usual ways. The kill can come at any time up to
that end. A round has "told" if each of its errors is, or is caused by, that death.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import traceback
from typing import Any

import safe_exc

FORK = multiprocessing.get_context("fork")
WORKERS = 3
# The number of tasks, and the sizes of an argument and of a result.
LOADS = (600, 0, 0), (40, 300_000, 0), (40, 0, 300_000)
LATEST_KILL = 0.06
OUTCOMES = "no task lost", "told", "untold", "wrong", "hung"


def task(number: int, _argument: bytes, size: int) -> tuple[int, bytes]:
    return number, bytes(size)


def kill_soon(workers: list[Any], dice: random.Random) -> threading.Timer:
    killer = threading.Timer(dice.uniform(0, LATEST_KILL), dice.choice(workers).kill)
    killer.start()
    return killer


def on_a_pool(dice: random.Random, calls: list[Any]) -> list[Any]:
    pool = FORK.Pool(WORKERS)
    killer = kill_soon(multiprocessing.active_children(), dice)
    results = [pool.apply_async(task, call) for call in calls]
    ending = dice.choice(["close first", "close", "terminate", "terminate early"])
    if ending == "close first":
        pool.close()
    if ending == "terminate early":
        results = results[: len(results) // 2]
    got = [result_or_error(result.get) for result in results]
    pool.terminate() if "terminate" in ending else pool.close()
    pool.join()
    killer.join()
    return got


def on_an_executor(dice: random.Random, calls: list[Any]) -> list[Any]:
    with concurrent.futures.ProcessPoolExecutor(WORKERS, FORK) as pool:
        pool.submit(int).result()
        killer = kill_soon(multiprocessing.active_children(), dice)
        futures = [result_or_error(pool.submit, task, *call) for call in calls]
        got = [f if isinstance(f, Exception) else result_or_error(f.result) for f in futures]
    killer.join()
    return got


ENGINES = {"Pool": on_a_pool, "ProcessPoolExecutor": on_an_executor}


def result_or_error(func: Any, *args: object) -> Any:
    try:
        return func(*args)
    except Exception as error:
        return error


def play(engine: str, seed: int) -> str:
    dice = random.Random(seed)
    count, argument, size = dice.choice(LOADS)
    got = ENGINES[engine](dice, [(number, bytes(argument), size) for number in range(count)])
    errors = [each for each in got if isinstance(each, Exception)]
    right = [each for number, each in enumerate(got) if each == (number, bytes(size))]
    if len(right) + len(errors) != len(got):
        return "wrong"
    signals = {getattr(error.__cause__ or error, "signal", None) for error in errors}
    return "no task lost" if not errors else "told" if signals == {signal.SIGKILL} else "untold"


def outcome_of(engine: str, seed: int, *, is_bare: bool, patience: float) -> str:
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            if not is_bare:
                safe_exc.install(crashes=True)
            os._exit(OUTCOMES.index(play(engine, seed)))
        finally:
            traceback.print_exc()
            os._exit(OUTCOMES.index("wrong"))
    deadline, flags = time.monotonic() + patience, os.WEXITED | os.WNOHANG | os.WNOWAIT
    while not (has_ended := os.waitid(os.P_PID, pid, flags)) and time.monotonic() < deadline:
        time.sleep(0.005)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)  # The round's own group, with any workers that it has left.
    os.waitpid(pid, 0)
    return OUTCOMES[has_ended.si_status] if has_ended else "hung"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="that of the first round")
    parser.add_argument("--bare", action="store_true", help="without safe_exc")
    parser.add_argument("--patience", type=float, default=20, help="seconds until it is a hang")
    options = parser.parse_args()
    failed = []
    for engine in ENGINES:
        counts = collections.Counter()
        for seed in range(options.seed, options.seed + options.rounds):
            outcome = outcome_of(engine, seed, is_bare=options.bare, patience=options.patience)
            counts[outcome] += 1
            failed += [f"{engine}, seed {seed}: {outcome}"] if outcome in OUTCOMES[2:] else []
        print(f"{engine:20}", ", ".join(f"{counts[each]} {each}" for each in OUTCOMES), flush=True)
    if failed and not options.bare:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
