"""One file for each library. Importing a file registers its hooks, and changes nothing else."""

import importlib

LIBRARIES = ("picklers", "pools", "celery", "dask", "joblib", "loguru", "ray", "streams", "tblib")

for _library in LIBRARIES:
    importlib.import_module(f"{__name__}.{_library}")
