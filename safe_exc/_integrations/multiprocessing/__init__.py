"""``multiprocessing``, and its copies ``multiprocess`` and billiard."""

from . import deaths, pool

__all__ = ["deaths", "pool"]
