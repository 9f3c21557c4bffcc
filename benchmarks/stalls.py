"""Look for text on which reading a log stalls or swells: ``python benchmarks/stalls.py``.

Each case repeats one piece of a sample many times, within its line or as lines of its own. It is
read at two sizes. Exits 1 if a byte costs much more in the larger, or too much in either.
"""

import argparse
import contextlib
import random
import re
import signal
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from safe_exc import DecodeError, from_text

SAMPLES = Path(__file__).parent.parent / "tests" / "text" / "samples"
SMALL, LARGE = 10_000, 80_000
# For each byte of the larger text. A line can be one byte, and each takes an object or two.
MAX_MICROSECONDS, MAX_BYTES = 150, 1500
# How much more a byte may cost in the larger. Quadratic time would give 8.
MAX_GROWTH = 4
# Quicker than this, a time is mostly noise.
MIN_SECONDS = 0.15
HEADER = "Traceback (most recent call last):"
PIECES = [
    *" \t\n'\"\\{}[]()<>:,.|+-_=#`^~0aAE",
    *("1700000000s ", "09:00:00 ", "1.1,", "a1b2c3 ", "\\n", "\\'", "': '", '{"a":', "{'a': "),
    *("[a](b:c)", "[a](b:", "<a href=", "\x1b]8;;", "#012", "Error: ", "Stack: ", " in ", "a.B"),
    *(HEADER, f"{HEADER} ", 'File "a", line 1, in f ', 'File "', ", line 1 in f", ': a="b"'),
    *("  [Previous line repeated 999999 more times]\n", "    | and 999999999 more exceptions\n"),
]
WRAPPINGS: list[Callable[[str], str]] = [
    str,
    str,
    repr,
    lambda text: " ".join(text.split("\n")),
    lambda text: re.sub("(?m)^ +", "", text),
    lambda text: text.replace("\n", ': source="task"\n'),
]


def case(seed: int, samples: list[str]) -> tuple[str, Callable[[int], str]]:
    """Return the piece that is repeated, and a function that gives the text at any size."""
    pick = random.Random(seed)
    text = pick.choice(WRAPPINGS)(pick.choice(samples)[:3000])
    start = pick.randrange(len(text))
    piece = text[start : start + pick.choice([1, 2, 5, 12, 40, 150])]
    if (kind := pick.randrange(5)) == 0:
        piece = "".join(pick.choices(PIECES, k=pick.randint(1, 3)))
    elif kind == 1:  # Whole lines.
        start = text.rfind("\n", 0, start) + 1
        piece = "".join(text[start:].splitlines(keepends=True)[: pick.randint(1, 4)])[:400]
    elif kind == 2:  # A prefix, which one line lacks the end of.
        piece = pick.choice(PIECES).replace("\n", " ")
        prefix, lines = piece * (pick.choice([100, 300, 480]) // len(piece)), text.split("\n")[:8]
        text = "".join(f"{prefix}{'| ' * (n != 2)}{line}\n" for n, line in enumerate(lines))
        return piece, lambda size: text * (size // len(text) + 1)
    return piece, lambda size: text[:start] + piece * (size // len(piece)) + text[start:]


def read(text: str) -> None:
    with contextlib.suppress(DecodeError):
        from_text(text)


def seconds(text: str) -> float:
    start = time.process_time()
    read(text)
    return time.process_time() - start


def peak(text: str) -> int:
    tracemalloc.start()
    try:
        read(text)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def fault_of(make: Callable[[int], str], *, with_memory: bool) -> str | None:
    small, large = make(SMALL), make(LARGE)
    took = seconds(large)
    if took > MIN_SECONDS:
        took = min(took, seconds(large))
        growth = took / len(large) / (max(seconds(small), 1e-6) / len(small))
        if growth > MAX_GROWTH or took * 1e6 / len(large) > MAX_MICROSECONDS:
            return f"{took:.2f} s for {len(large):,} bytes, {growth:.1f} times as much for each"
    if with_memory and (used := peak(large)) > MAX_BYTES * len(large):
        return f"{used / 1e6:.0f} MB for {len(large):,} bytes"
    return None


def give_up(*_: object) -> None:
    raise TimeoutError


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    parser.add_argument("--quick", action="store_const", const=150, dest="cases")
    options = parser.parse_args()
    samples = [path.read_text("utf-8") for path in sorted(SAMPLES.glob("*/*"))]
    signal.signal(signal.SIGVTALRM, give_up)
    faults = 0
    for seed in range(options.seed, options.seed + options.cases):
        piece, make = case(seed, samples)
        signal.setitimer(signal.ITIMER_VIRTUAL, 60)
        try:
            fault = fault_of(make, with_memory=seed % 5 == 0)
        except TimeoutError:
            fault = "no end in a minute"
        if fault:
            faults += 1
            print(f"Seed {seed}, repeating {piece!r:.60}: {fault}", flush=True)
    print(f"{options.cases:,} cases, {faults} with a fault")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
