"""``multiprocessing``, and its copies ``multiprocess`` and billiard."""

from . import deaths, pool, starts

__all__ = ["deaths", "pool", "starts"]
