"""What the benchmarks share. The contenders take turns within a round, and each keeps its best."""

import copyreg
from collections.abc import Callable
from typing import Any

import tblib.pickling_support

import safe_exc

Timer = Callable[[], float]


def caught(func: Callable[[], object]) -> Exception:
    try:
        func()
    except Exception as exc:
        return exc
    raise AssertionError("nothing was raised")


def dispatch_tables() -> dict[str, dict[type, Any]]:
    """What each contender's ``install()`` puts in ``copyreg``."""
    tables = {"pickle": dict(copyreg.dispatch_table)}
    tblib.pickling_support.install()
    tables["tblib"] = dict(copyreg.dispatch_table)
    use(tables["pickle"])
    safe_exc.install()
    tables["safe_exc"] = dict(copyreg.dispatch_table)
    return tables


def use(table: dict[type, Any]) -> None:
    copyreg.dispatch_table.clear()
    copyreg.dispatch_table.update(table)


def best_of(rounds: int, timers: dict[str, Timer]) -> dict[str, float]:
    results = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: min(result[name] for result in results) for name in timers}
