"""``mpi4py.futures`` clears a failure's chain and frames, and sends them as text."""

from typing import Any

from ..integrations import Patch, hook, wrap
from ._shared import reduce_as_parcel
from ._stores import probed


@hook("mpi4py", "mpi4py.futures._core")
def send(module: Any, patch: Patch) -> None:
    def wrap_exc(_original: Any, exc: BaseException, text: str) -> Any:
        pickler = probed(module.MPI.pickle.dumps).pickler  # A program can choose another.
        labels = {"rank": module.MPI.COMM_WORLD.Get_rank()}
        wrapper = module._ExceptionWrapper()  # mpi4py tells a failure from a result by its class.
        wrapper.parcel = wrap(exc, pickler, otherwise=(module._unwrap_exc, text), labels=labels)
        return wrapper

    patch.around(module, "_wrap_exc", wrap_exc, "exc", "tb")
    patch.around(module._ExceptionWrapper, "__reduce__", reduce_as_parcel)
