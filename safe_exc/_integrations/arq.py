"""arq pickles a failure as it is. One that does not pickle or load costs the job its result."""

import pickle
from typing import Any

from ..integrations import Patch, hook, log_failure, mark_worker
from ._shared import log_hook
from ._stores import job_labels, log_beside, to_store


@hook("arq", "arq.jobs")
def send(module: Any, patch: Patch) -> None:
    def serialize_result(original: Any, *args: Any, serializer: Any = None, **kwargs: Any) -> Any:
        theirs = serializer or pickle.dumps

        def serialize(data: dict[str, Any]) -> Any:
            if not data["s"] and isinstance(data["r"], BaseException):
                labels = job_labels(data["f"], data.get("id"))
                data = {**data, "r": to_store(data["r"], lambda r: theirs({"r": r}), labels)}
            return theirs(data)

        return original(*args, serializer=serialize, **kwargs)

    patch.around(module, "serialize_result", serialize_result, "function")


@hook("arq", "arq.jobs", side="caller")
def receive(module: Any, patch: Patch) -> None:
    def deserialize_result(original: Any, *args: Any, **kwargs: Any) -> Any:
        info = original(*args, **kwargs)
        mark_worker(None if info.success else info.result)
        return info

    patch.around(module, "deserialize_result", deserialize_result, "r")


@log_hook("arq", "arq.worker")
def log_each_try(module: Any, patch: Patch) -> None:
    def serialize_result(original: Any, *args: Any, **kwargs: Any) -> Any:
        """arq fails a job without raising if it has expired, or has no function or tries left."""
        if isinstance(result := kwargs.get("result"), module.JobExecutionFailed):
            log_failure(result, labels=job_labels(kwargs["function"], kwargs["job_id"]))
        return original(*args, **kwargs)

    log_beside(
        module.logger, patch, "run_job", lambda v: job_labels(v["function_name"], v["job_id"])
    )
    patch.around(module, "serialize_result", serialize_result)
