"""What a tool that reports failures is told about the worker that one came from."""

from .. import fingerprint, origin
from ..integrations import ignore_errors

MAX_CAUSES = 10


def fields_for(exc: object) -> dict[str, str | int]:
    """Return none for a local error. An engine's own error may have the failure as its cause."""
    with ignore_errors():
        for _ in range(MAX_CAUSES):
            if not isinstance(exc, BaseException):
                break
            if (worker := origin(exc)) is not None:
                return {
                    "worker.host": worker.host,
                    "worker.pid": worker.pid,
                    **({} if worker.task is None else {"worker.task": worker.task}),
                    "worker.fingerprint": fingerprint(exc, task_only=True),
                }
            exc = exc.__cause__
    return {}
