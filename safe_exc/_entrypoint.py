"""The names that a task's pickle holds when it goes to a worker. This only forwards."""

from ._runtime.guards import _Replacement
from ._runtime.inherited import inherited
from ._runtime.install import install_from_driver

__all__ = ["_Replacement", "inherited", "install_from_driver"]
