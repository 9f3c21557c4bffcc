"""``multiprocessing``, and its copies ``multiprocess`` and billiard."""

from . import deaths, ends, pool, process, starts

__all__ = ["deaths", "ends", "pool", "process", "starts"]
