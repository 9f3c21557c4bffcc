"""A submitit job stores its failure as text, which the caller puts into a ``FailedJobError``."""

import sys
from typing import Any

from ..integrations import Patch, hook, ignore_errors, is_received, with_switch


def _labels() -> dict[str, Any]:
    with ignore_errors():
        job = sys.modules["submitit"].JobEnvironment()
        return {"job": job.job_id, "rank": job.global_rank}
    return {}


@hook("submitit", "submitit.core.utils")
def send(module: Any, patch: Patch) -> None:
    """One function stores the job for its worker, and the outcome for its caller."""
    from ..integrations import pack_text  # Only a program that uses submitit loads it.

    def cloudpickle_dump(original: Any, obj: Any, filename: Any) -> Any:
        exc = sys.exc_info()[1]
        if isinstance(obj, module.DelayedSubmission):
            # Any program can open that file, as ``job.submission()`` does. Only a job sets this.
            obj = with_switch(obj, module.cloudpickle.dumps, only_with="SUBMITIT_FOLDER")
        elif exc is not None and type(obj) is tuple and obj[:1] == ("error",):
            obj = "error", pack_text(exc, obj[1], labels=_labels())
        return original(obj, filename)

    patch.around(module, "cloudpickle_dump", cloudpickle_dump, "obj", "filename")


@hook("submitit", "submitit.core.core", side="caller")
def receive(module: Any, patch: Patch) -> None:
    from ..integrations import unpack_text

    failed = module.utils.FailedJobError

    def exception(original: Any, self: Any) -> Any:
        error = original(self)
        if isinstance(error, failed):
            failure, text = unpack_text(str(error))
            if failure is not None:
                error.__cause__, error.args = failure, (text,)
        return error

    def without_the_trace(error: Any) -> str | None:
        start, _, rest = str(error).partition(" with trace:\n")
        if not rest or not is_received(error.__cause__):
            return None
        where_the_logs_are = rest.rpartition("-\n")[2]
        return f"{start} with the error above.\n{where_the_logs_are}"

    patch.around(module.Job, "exception", exception, "self")
    patch.printed_text(failed, without_the_trace)
