"""``anyio.to_process`` sends a failure by plain pickle, from a loop that no hook can reach.

Its worker runs as ``python -m``, and then replaces its own ``__main__``. So we send each task
inside a function of ours. The worker has the caller's ``sys.path``, and so can always import that.
"""

import functools
from typing import Any

from ..integrations import (
    Parcel,
    Patch,
    hook,
    last_resort,
    log_ignored,
    mark_worker,
    with_switch,
    wrap,
)
from .pools import by_value, own_copy, traceback_of


def _loads_as(parcel: Parcel) -> Exception:
    """Its class is new, and so has no entry in ``copyreg`` by which we would pickle it whole."""

    class EnvelopeError(Exception):
        def __reduce__(self) -> Any:
            return parcel.__reduce__()

    return EnvelopeError()


def run(func: Any, args: tuple[Any, ...]) -> Any:
    try:
        return func(*args)
    except SystemExit:  # It ends the worker too.
        raise
    except BaseException as exc:
        try:
            BaseException.with_traceback(exc, traceback_of(exc).tb_next)
            task = func.func if isinstance(func, functools.partial) else func
            name = str(getattr(task, "__qualname__", type(task).__qualname__))
            sent: BaseException = _loads_as(wrap(exc, labels={"task": name}))
        except Exception as fault:
            log_ignored(fault)
            sent = last_resort(exc)
    raise sent


@hook("anyio", "anyio.to_process", side="caller")
def receive(module: Any, patch: Patch) -> None:
    """For the failure of an entrypoint, which has come by plain pickle."""

    def loads(original: Any, data: bytes) -> Any:
        mark_worker(outcome := original(data))
        return outcome

    patch.around(own_copy(module, "pickle", patch), "loads", loads)


@hook("anyio", "anyio.to_process")
def send(module: Any, patch: Patch) -> None:
    def dumps(original: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if type(request) is tuple and request[:1] == ("run",):
            request = with_switch(("run", run, request[1:]), by_value)
        return original(request, *args, **kwargs)

    if module.__name__ != "__main__":  # In the worker, the same call pickles a task's result.
        patch.around(own_copy(module, "pickle", patch), "dumps", dumps)
