"""One file for each library. Importing a file registers its hooks, and changes nothing else.

A file for an engine uses only the public names. Those whose names start with an underscore help
with pickling itself, or with the classes that Ray generates, and so use private ones.
"""

import importlib

# By name, since a program in a zip archive or a frozen one cannot list this folder.
LIBRARIES = (
    *("_facts", "_picklers", "_loguru", "_tblib", "streams", "sqlalchemy", "pools", "pebble"),
    *("_children", "celery", "celery_store", "celery_results", "dask", "django", "joblib"),
    *("ray", "_ray_exports", "ray_libraries", "torch", "spark", "submitit", "anyio"),
    *("_printers", "_deaths"),
)

for _library in LIBRARIES:
    importlib.import_module(f"{__name__}.{_library}")
