"""Everyday failures by each way of sending one, beside tblib: ``python benchmarks/everyday.py``."""

import argparse
import dataclasses
import json
import pickle
import statistics
import time
from collections.abc import Callable
from typing import Any

from timing import best_of, caught, dispatch_tables, use

import safe_exc
from safe_exc.integrations import wrap

Fail = Callable[[], object]


class RejectedError(Exception):
    def __init__(self, message: str, details: object) -> None:
        super().__init__(message)
        self.details = details


@dataclasses.dataclass
class Row:
    key: int
    tags: list[str]


def message() -> None:
    raise ValueError("row 7 is bad")


def typo() -> object:
    return Row(1, []).tgas


def details() -> None:
    raise RejectedError("refused", {"field": "age", "codes": [1, 2, 3]})


def an_object() -> None:
    raise RejectedError("refused", Row(1, ["x"]))


def own_reducer() -> None:
    json.loads("[1, }")


def chained() -> None:
    try:
        {}["age"]
    except KeyError as error:
        raise RejectedError("refused", {"field": "age"}) from error


def group() -> None:
    raise ExceptionGroup("batch", [caught(message) for _ in range(10)])  # noqa: F821


def large() -> None:
    raise RejectedError("refused", [Row(n, ["x"]) for n in range(2000)])


def ten_frames_deep(fail: Fail) -> Fail:
    """Each level gets code of its own, since real frames are mostly of different functions."""
    for level in range(8):

        def call(inner: Fail = fail) -> object:
            return inner()

        call.__code__ = call.__code__.replace(co_name=f"level_{level}")
        fail = call
    return fail


def by_pickle(value: object) -> Any:
    return pickle.loads(pickle.dumps(value))


WAYS: dict[str, Callable[[Exception], Any]] = {
    "engine": lambda exc: by_pickle(wrap(exc)),
    "dumps": lambda exc: safe_exc.loads(safe_exc.dumps(exc)),
    "install": by_pickle,
    "sanitize": lambda exc: by_pickle(safe_exc.sanitize(exc)),
}


def timer(table: Any, way: Callable[[Exception], Any], errors: list[Exception]) -> Fail:
    def timed() -> float:
        use(table)
        start = time.process_time()
        arrived = [way(exc) for exc in errors]
        took = time.process_time() - start
        assert str(arrived[0]) == str(errors[0])
        return took / len(errors)

    return timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one round, to see that it runs")
    rounds, tables = 1 if parser.parse_args().quick else 40, dispatch_tables()
    ratios: dict[str, list[float]] = {way: [] for way in WAYS}
    print(f"{'Times tblib':16}{'tblib, µs':>10}", *(f"{way:>9}" for way in WAYS))
    for fail in (large, message, typo, details, an_object, own_reducer, chained, group):
        deep = ten_frames_deep(fail)
        errors = [caught(deep) for _ in range(3 if fail is large else 40)]
        timers = {way: timer(tables["safe_exc"], send, errors) for way, send in WAYS.items()}
        times = best_of(rounds, {"tblib": timer(tables["tblib"], by_pickle, errors), **timers})
        for way in WAYS:
            ratios[way].append(times["tblib"] / times[way])
        cells = (f"{ratios[way][-1]:9.2f}" for way in WAYS)
        print(f"{fail.__name__:16}{times['tblib'] * 1e6:10.0f}", *cells)
    means = (f"{statistics.geometric_mean(found[1:]):9.2f}" for found in ratios.values())
    print(f"{'Mean, without large':26}", *means)


if __name__ == "__main__":
    main()
