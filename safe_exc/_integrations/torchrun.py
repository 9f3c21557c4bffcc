"""A rank that torchrun started leaves its printed traceback in a file, which its agent reads."""

import atexit
import importlib
import os
import sys
import types
from typing import Any

from ..integrations import Patch, add_cause, hook, ignore_errors, pack_stored, redact
from ._shared import own_copy, traceback_of

ERRORS = "torch.distributed.elastic.multiprocessing.errors"
ERROR_FILE = "TORCHELASTIC_ERROR_FILE"

# The process that is to write the file as it ends, while the hook is in place.
_at_exit = types.SimpleNamespace(pid=None)


@hook("torchrun", f"{ERRORS}.error_handler")
def send(module: Any, patch: Patch) -> None:
    def dump(original: Any, data: Any, *args: Any, **kwargs: Any) -> Any:
        if (exc := sys.exc_info()[1]) is not None:
            report = data["message"]
            extra = report["extraInfo"]
            report["message"] = redact(exc, report["message"], stored=True)
            extra["py_callstack"] = pack_stored(exc, extra["py_callstack"], labels=_labels())
        return original(data, *args, **kwargs)

    patch.around(own_copy(module, "json", patch), "dump", dump)


def _labels() -> dict[str, str]:
    variables = {"job": "TORCHELASTIC_RUN_ID", "rank": "RANK"}
    found = {label: os.environ[name] for label, name in variables.items() if name in os.environ}
    script = os.path.basename(sys.argv[0]) if sys.argv else ""
    return {"task": script, **found} if script.endswith(".py") else found


@hook("torchrun", "torch")
def send_from_any_script(_module: Any, patch: Patch) -> None:
    """Only a function under ``@record`` writes that file by itself, and few scripts have one."""
    # A rank leads a session of its own. The processes that it starts inherit the variable too.
    if ERROR_FILE in os.environ and hasattr(os, "getsid") and os.getsid(0) == os.getpid():
        patch.attribute(_at_exit, "pid", os.getpid())
    else:
        patch.needless()


@atexit.register
def _record_what_ended_the_script() -> None:
    exc = getattr(sys, "last_value", None)  # Python leaves it there once it has printed it.
    if _at_exit.pid != os.getpid() or not isinstance(exc, Exception):
        return
    with ignore_errors():
        if not os.path.exists(os.environ[ERROR_FILE]):
            handler, frames = importlib.import_module(ERRORS).get_error_handler(), traceback_of(exc)
            try:
                raise exc  # The handler prints the exception that is being handled.
            except type(exc):
                handler.record_exception(BaseException.with_traceback(exc, frames))


@hook("torchrun", ERRORS, side="caller")
def receive(module: Any, patch: Patch) -> None:
    def initialise(original: Any, self: Any, name: str, failures: Any) -> None:
        first = min(failures.values(), key=lambda each: each.timestamp, default=None)
        for failure in failures.values():
            extra = failure.message.get("extraInfo", {}) if type(failure.message) is dict else {}
            if "py_callstack" in extra:  # Each loses our line. torch blames the first.
                error = self if failure is first else Exception()
                extra["py_callstack"] = add_cause(error, extra["py_callstack"])
        original(self, name, failures)

    patch.around(module.ChildFailedError, "__init__", initialise, "self", "name", "failures")
