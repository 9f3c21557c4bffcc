"""``ProcessPoolExecutor``, and its copy loky, which is beneath joblib."""

from . import broken, stuck, tasks

__all__ = ["broken", "stuck", "tasks"]
