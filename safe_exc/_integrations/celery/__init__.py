"""Celery, in the order that a failure takes: the `worker`, the `store`, and the `results`."""

from . import deaths, results, store, worker

__all__ = ["deaths", "results", "store", "worker"]
