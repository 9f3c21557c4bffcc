"""One file or package for each library. Importing one registers its hooks, and patches nothing.

The hooks that send and receive a failure use only the public names of ``safe_exc.integrations``.
Those for dead workers, for what fails around a task, for pickling itself and for Ray's generated
classes use private ones. A file whose name starts with an underscore serves several libraries.
"""

import importlib
from typing import Any

from .._hooks.registry import load_hooks
from ..integrations import Patch, hook, own_exceptions
from ._deaths import crash_hook

# By name, since a program in a zip archive or a frozen one cannot list this folder.
LIBRARIES = (
    *("picklers", "copiers", "printers", "tblib", "sqlalchemy"),
    *("multiprocessing", "executor", "joblib"),
    *("celery", "dask", "ray"),
)
# Each of these loads once the module beside it has, since every worker waits for the ones above.
LATER = {
    **{name: name for name in ("arq", "dramatiq", "huey", "submitit", "taskiq", "temporalio")},
    **{name: name for name in ("datasets", "loguru", "pebble", "rq", "torch")},
    "anyio": "anyio.to_process",
    "django": "django.test.runner",
    "mpi4py": "mpi4py.futures",
    "opentelemetry": "opentelemetry.sdk.trace",
    "sentry": "sentry_sdk",
    "spark": "pyspark",
    "torchrun": "torch",
}
# This cannot wait, since ``install()`` covers the classes that exist before it runs any hook.
own_exceptions("mpi4py.futures._core")


def _load_later(library: str, module: str) -> None:
    def load(_module: Any, patch: Patch) -> None:
        load_hooks(f"{__name__}.{library}")
        patch.needless()

    # Under each name that its hooks have, so that a program can exclude those before they load.
    if library != "datasets":
        hook(library, module, side="caller")(load)
    if library in ("datasets", "pebble", "rq", "torch"):
        crash_hook(library, module)(load)


for _library in LIBRARIES:
    importlib.import_module(f"{__name__}.{_library}")
for _library, _module in LATER.items():
    _load_later(_library, _module)
