"""What a worker works out for its journal: a task's name, its policies, and kills for memory."""

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Iterable, Set
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from .._installed import INSTALLED
from .._policy.policy import SOURCES, Policy, each_of, named_fields

# WHAT A TASK IS CALLED
#
# This never looks at its arguments, and runs no ``__getattr__``.


def name_of_task(func: Any) -> str:
    if type(func) is FunctionType or type(func) is BuiltinFunctionType:
        return func.__qualname__
    if type(func) is MethodType:
        return name_of_task(func.__func__)
    if issubclass(type(func), functools.partial):
        return name_of_task(func.func)
    for attribute in "__qualname__", "__name__":  # A class, or a wrapper such as ``lru_cache``.
        try:
            name = object.__getattribute__(func, attribute)
        except AttributeError:
            continue
        if type(name) is str:
            return name
    return type(func).__qualname__


def last_part(name: str) -> str:
    """Return the name as a frame has it."""
    return name.rpartition(".")[2]


# THE WORKER'S POLICIES
#
# The parent makes the ``WorkerDied``, and may not have the policies that the worker had: one that
# was installed only there, or an entrypoint's. So the worker writes down what each of them keeps
# back.

# Plain data. With "functions", it holds only for a death within a function of one of those names.
Limit = dict[str, Any]

_SWITCHES = ("attributes", "frames", "origin")
# For when we cannot tell what the worker's policies were.
STRICTEST: Limit = {"frames": False, "origin": False}


def limit_of(policy: Policy | None) -> Limit:
    if policy is None:
        return {}
    fields = named_fields(policy)
    limit = {k: fields[k] for k in (*_SWITCHES, "source", "max_bytes", "labels") if k in fields}
    redact = [name_of_task(function) for function in each_of(policy.redact)]
    return limit | ({"redact": redact} if redact else {})


def limits_in_force() -> list[Limit]:
    """Return this process's limits.

    Entrypoints with equal ones share one, as there may be hundreds.
    """
    shared: dict[str, Limit] = {}
    for key, limit, function in INSTALLED.entrypoints.copy().values():
        if key not in shared:
            shared[key] = limit | {"functions": []}
        shared[key]["functions"].append(function)
    for limit in shared.values():
        if None in limit["functions"]:
            del limit["functions"]
    return [limit_of(INSTALLED.policy), *shared.values()]


def limits_that_apply(limits: Iterable[Limit], functions: Set[str] | None) -> list[Limit]:
    """Return this process's limit, and those for a death within `functions`. None means any."""
    return [
        limit
        for limit in (limit_of(INSTALLED.policy), *limits)
        if functions is None or "functions" not in limit or functions & {*limit["functions"]}
    ]


def limits_as_policy(limits: list[Limit]) -> Policy:
    """Keeps back all that any of them does."""
    fields: dict[str, Any] = {
        name: False for name in _SWITCHES if any(limit.get(name) is False for limit in limits)
    }
    sources = [limit["source"] for limit in limits if "source" in limit]
    # We cannot run a ``redact`` that only the worker had, so the lines that it would see stay here.
    ours = Counter[str](limit_of(INSTALLED.policy).get("redact"))
    if any(Counter[str](limit.get("redact")) - ours for limit in limits):
        sources.append("none")
    sizes = [limit["max_bytes"] for limit in limits if "max_bytes" in limit]
    source = min(sources, key=SOURCES.index, default=None)
    return Policy(**fields, source=source, max_bytes=min(sizes, default=None))


# KILLS FOR LACK OF MEMORY
#
# Linux counts the processes that it has killed for lack of memory.

UNKNOWN_KILLS = -1


@functools.cache
def _oom_counters() -> tuple[str, ...]:
    """List the files that may hold the count: our control group's, and then the machine's."""
    found = []
    with contextlib.suppress(OSError, ValueError), open("/proc/self/cgroup", "rb") as groups:
        for line in map(os.fsdecode, groups):
            _, controllers, path = line.strip().split(":", 2)
            if not controllers:
                found.append(f"/sys/fs/cgroup{path}/memory.events")
            elif "memory" in controllers.split(","):
                found.append(f"/sys/fs/cgroup/memory{path}/memory.oom_control")
    return *found, "/proc/vmstat"


def oom_kills() -> int:
    for path in _oom_counters():
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            for line in file:
                if line.startswith(b"oom_kill "):
                    return int(line.split()[1])
    return UNKNOWN_KILLS
