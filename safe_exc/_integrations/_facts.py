"""What the core must know about some libraries, whether or not anything is hooked."""

from typing import Any

from .._installed import INSTALLED
from ..integrations import Patch, hook
from ._ray_private import deliver_version_1
from .joblib import keep_frames

INSTALLED.task_bodies["celery", "Task"] = INSTALLED.task_bodies["celery", "Proxy"] = ("run",)
INSTALLED.task_bodies["dask", "DelayedLeaf"] = ("_obj",)
INSTALLED.task_bodies["ray", "RemoteFunction"] = ("_function",)
INSTALLED.task_bodies["ray", "ActorClass"] = ("__ray_metadata__", "modified_class")

_HASHING = "dask.tokenize", "dask.base", "joblib.hashing", "datasets.utils._dill"
_YAML = "yaml.representer", "ruamel.yaml.representer"
INSTALLED.callers.update(dict.fromkeys((*_HASHING, *_YAML), "bare"))
# The modules that pickle what an engine's pipes, queues and object store carry.
_CHANNELS = (
    *(f"{package}.reduction" for package in ("multiprocessing", "multiprocess", "billiard")),
    *("joblib.externals.loky.backend.reduction", "loky.backend.reduction"),
    *("distributed.protocol.pickle", "ray._private.serialization"),
    *(f"ray.util.client.{name}" for name in ("client_pickler", "server.server_pickler")),
    "ray.util.client.server.server",
)
INSTALLED.callers.update(dict.fromkeys(_CHANNELS, "channel"))
# Its worker holds the function that pickles a failure before an entrypoint can patch that.
INSTALLED.callers["dask.multiprocessing"] = "message"

INSTALLED.sharing_reducers.add(("torch.multiprocessing.reductions", "reduce_storage"))

INSTALLED.deliveries.update(ray=deliver_version_1, joblib=keep_frames)


@hook("dask", "distributed.protocol.pickle")
def allow_second_try(module: Any, patch: Patch) -> None:
    """Dask tries plain pickle first, which must still refuse a value that cloudpickle takes."""
    patch.item(INSTALLED.second_tries, id(module.dumps.__code__), module.cloudpickle.CloudPickler)
