"""The name that a decorated function holds when cloudpickle sends it. It only forwards."""

from ._runtime.guards import _Replacement

__all__ = ["_Replacement"]
