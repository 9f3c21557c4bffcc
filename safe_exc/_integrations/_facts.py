"""What the core must know about some libraries, whether or not anything is hooked."""

from typing import Any

from .._model.engines import TASK_BODIES
from .._pickle.caller import BARE_CALLERS, SEALING_CALLERS, SECOND_TRIES
from .._pickle.traits import SHARING_REDUCERS
from .._pickle.version1 import DELIVERIES
from ..integrations import Patch, hook
from ._ray_private import deliver_version_1
from .joblib import keep_frames

TASK_BODIES["celery", "Task"] = TASK_BODIES["celery", "Proxy"] = ("run",)
TASK_BODIES["dask", "DelayedLeaf"] = ("_obj",)
TASK_BODIES["ray", "RemoteFunction"] = ("_function",)
TASK_BODIES["ray", "ActorClass"] = ("__ray_metadata__", "modified_class")

BARE_CALLERS.update(["dask.tokenize", "dask.base", "joblib.hashing", "datasets.utils._dill"])
BARE_CALLERS.update(["yaml.representer", "ruamel.yaml.representer"])
# Its worker holds the function that pickles a failure before an entrypoint can patch that.
SEALING_CALLERS.add("dask.multiprocessing")

SHARING_REDUCERS.add(("torch.multiprocessing.reductions", "reduce_storage"))

DELIVERIES.update(ray=deliver_version_1, joblib=keep_frames)


@hook("dask", "distributed.protocol.pickle")
def allow_second_try(module: Any, patch: Patch) -> None:
    """Dask tries plain pickle first, which must still refuse a value that cloudpickle takes."""
    patch.item(SECOND_TRIES, id(module.dumps.__code__), module.cloudpickle.CloudPickler)
