"""The file that a worker shares with its parent, and the facts that are written there.

It has no name, so no other user can open it, and it is gone once both have closed it, however they
end. The worker maps its head into memory, which makes a note as cheap as an assignment. After the
head comes whatever ``faulthandler`` has written, up to the file's position.
"""

import contextlib
import functools
import os
import struct
from collections import Counter
from collections.abc import Iterable, Set
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import IO, Any

from .._installed import INSTALLED
from .._policy.policy import SOURCES, Policy, each_of, named_fields
from .._util.attempt import log_ignored

# One byte. It stays 0 in a worker that lacks safe_exc.
PHASE = 0
STARTING, SERVING = 1, 2
# Never written. An engine's hook may work it out from `PROGRESS`.
LOADING = 3
# One byte: the signal that makes the worker write its stack, or 0.
STACK_SIGNAL = 1
# Two numbers, as they were when the task began: the count of kills for memory, and the position.
NUMBER = struct.Struct("q")
KILLS, POSITION = 8, 16
# For an engine's own use.
PROGRESS = slice(64, 128)
# JSON, up to the first NUL: labels, policies, and where the user's ``faulthandler`` writes.
FACTS = slice(128, 32 << 10)
# A slot for each running task holds its name, up to the first NUL.
SLOT = 256
SLOTS = range(FACTS.stop, 64 << 10, SLOT)
HEAD = SLOTS.stop

# We take this much room at the start, so that it is there if the disk fills up later.
RESERVED = HEAD + (32 << 10)
# ``faulthandler`` stops at 100 frames of 100 threads, and we read no more of that than this.
MAX_DUMP = 4 << 20
# Memory first: ``multiprocessing`` needs that folder anyway. None is the usual temporary one.
FOLDERS = ("/dev/shm", None)


def create() -> IO[bytes] | None:
    """Return an empty journal, or None if there is no room for one."""
    import tempfile  # Slow to import, and only a parent needs it.

    for folder in FOLDERS if os.name == "posix" else ():
        file = None
        try:
            file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
            # Real bytes, since touching a mapped hole on a full disk would kill the worker.
            if file.write(bytes(RESERVED)) == RESERVED:
                file.seek(HEAD)
                return file
        except OSError as error:
            log_ignored(error)
        if file is not None:
            file.close()
    return None


def read(file: IO[bytes], start: int, stop: int) -> bytes:
    """Read a part of the journal, without moving the position that the worker shares."""
    return os.pread(file.fileno(), max(stop - start, 0), start)


def read_dump(file: IO[bytes], start: int) -> bytes:
    return read(file, start, min(file.tell(), start + MAX_DUMP))


def text_at(head: bytes, start: int, stop: int) -> str:
    return head[start:stop].partition(b"\0")[0].decode(errors="ignore")


# WHAT A TASK IS CALLED
#
# What a task is called. This never looks at its arguments, and runs no ``__getattr__``.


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
# The policies of a worker, in a form that outlives it.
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
    with contextlib.suppress(OSError, ValueError), open("/proc/self/cgroup") as groups:
        for line in groups:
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
