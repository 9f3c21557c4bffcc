"""``anyio.to_process`` sends a failure by plain pickle, from a loop that no hook can reach.

Its worker runs as ``python -m``, and then replaces its own ``__main__``. So each request hooks that
loop as it loads. The worker gets the caller's ``sys.path``, and so can always import this module.
"""

import functools
import importlib
import inspect
import operator
import pickle
import sys
import types
from typing import Any

from ..integrations import Patch, hook, last_resort, log_ignored, mark_worker, with_switch, wrap
from ._shared import LoadsAs, by_value, own_copy, traceback_of


def hook_the_loop(request: object) -> object:
    """Called by the loop's own ``pickle.load``. A wrapper would show as the task's caller."""
    _caller().f_globals["pickle"] = _PICKLE
    return request


def _caller() -> Any:
    """The frame that called our caller."""
    return inspect.currentframe().f_back.f_back  # type: ignore[union-attr]


def _dump_answer(answer: Any, *args: Any) -> bytes:
    loop = _caller().f_locals
    if loop["status"] != b"EXCEPTION" or isinstance(answer, SystemExit):  # That ends the worker.
        return pickle.dumps(answer, *args)
    try:
        frames = traceback_of(answer)
        BaseException.with_traceback(answer, frames.tb_next or frames)
        return pickle.dumps(wrap(answer, labels=_labels(loop.get("func"))), *args)
    except Exception as fault:
        log_ignored(fault)
        return pickle.dumps(last_resort(answer), *args)


_PICKLE = types.SimpleNamespace(
    load=pickle.load, dumps=_dump_answer, HIGHEST_PROTOCOL=pickle.HIGHEST_PROTOCOL
)


def _labels(func: Any) -> dict[str, str]:
    task = func.func if isinstance(func, functools.partial) else func
    name = getattr(task, "__qualname__", type(task).__qualname__)
    return {} if task is None else {"task": str(name)}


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
        if type(request) is not tuple or request[:1] not in [("run",), ("init",)]:
            return original(request, *args, **kwargs)
        hooked: object = LoadsAs(hook_the_loop, with_switch(request, by_value))
        if request[0] == "init":  # It sets the path, and imports the script, which can fail too.
            set_path = LoadsAs(setattr, LoadsAs(importlib.import_module, "sys"), "path", sys.path)
            hooked = LoadsAs(operator.getitem, (set_path, hooked), 1)
        return original(hooked, *args, **kwargs)

    if module.__name__ == "__main__":  # In the worker, the same call pickles a task's result.
        patch.needless()
    else:
        patch.around(own_copy(module, "pickle", patch), "dumps", dumps)
