"""``multiprocessing``, and its copies ``multiprocess`` and billiard."""

from . import deaths, pool, process, starts

__all__ = ["deaths", "pool", "process", "starts"]
