"""arq pickles a failure as it is. One that does not pickle or load costs the job its result."""

import pickle
from typing import Any

from ..integrations import Patch, hook, mark_worker
from ._stores import job_labels, to_store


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
