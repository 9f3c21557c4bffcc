"""Linux counts the processes that it has killed for lack of memory."""

import contextlib
import functools

UNKNOWN_KILLS = -1


@functools.cache
def _oom_counters() -> tuple[str, ...]:
    """The files that may hold the count: our control group's, and then the whole machine's."""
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
