"""``ProcessPoolExecutor``, and its copy loky, which is beneath joblib."""

from . import broken, tasks

__all__ = ["broken", "tasks"]
