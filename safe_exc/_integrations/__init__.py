"""One file or package for each library. Importing one registers its hooks, and patches nothing.

The hooks that send and receive a failure use only the public names of ``safe_exc.integrations``.
Those for dead workers, for what fails around a task, for pickling itself and for Ray's generated
classes use private ones. A file whose name starts with an underscore serves several libraries.
"""

import importlib

# By name, since a program in a zip archive or a frozen one cannot list this folder.
LIBRARIES = (
    *("picklers", "copiers", "printers", "loguru", "tblib", "sqlalchemy"),
    *("multiprocessing", "executor", "joblib", "pebble", "anyio", "torch", "datasets", "django"),
    *("celery", "dask", "ray", "spark", "submitit", "rq"),
)

for _library in LIBRARIES:
    importlib.import_module(f"{__name__}.{_library}")
