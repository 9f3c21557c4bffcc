"""What it costs to name the culprit of a failed pickle: ``python benchmarks/culprits.py``.

Each value has healthy rows and one lock, and goes to the pickler of ``multiprocessing``.
"""

import argparse
import threading
import time
import traceback
from multiprocessing.reduction import ForkingPickler

import safe_exc


class Row:
    def __init__(self, number: int) -> None:
        self.number, self.name, self.tags = number, f"row {number}", [number, 0.5]


ROWS = {"Objects": Row, "Dictionaries": lambda n: {"id": n, "name": f"row {n}"}, "Integers": int}


def refusal(value: object) -> tuple[float, str]:
    """Return the CPU seconds until the error, and its printed form."""
    start = time.process_time()
    try:
        ForkingPickler.dumps(value)
    except TypeError as error:
        return time.process_time() - start, "".join(traceback.format_exception(error))
    raise AssertionError("it pickled")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    count, tries = (5000, 1) if parser.parse_args().quick else (500_000, 5)
    print(f"{f'{count:,} rows':<14}{'The attempt':>12}{'The search':>12}{'Times':>7}")
    for title, make in ROWS.items():
        value = {"rows": [make(n) for n in range(count)], "guard": threading.Lock()}
        bare = min(refusal(value)[0] for _ in range(tries))
        with safe_exc.install():
            took, text = min(refusal(value) for _ in range(tries))
        assert "dict['guard']" in text, text
        print(f"{title:<14}{bare:>10.3f} s{took - bare:>10.3f} s{(took - bare) / bare:>7.1f}")


if __name__ == "__main__":
    main()
