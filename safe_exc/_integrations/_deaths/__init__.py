"""The hooks for ``install(crashes=True)``: one file for each engine.

Each does two things. In a worker, it tells the recorder which task begins. In the parent, it finds
the engine's own error for a dead worker, and gives it a ``WorkerDied`` as its cause.
"""

from . import celery, dask, executors, pebble, pool, torch

__all__ = ["celery", "dask", "executors", "pebble", "pool", "torch"]
