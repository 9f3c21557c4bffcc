"""The names that a task's pickle holds when it goes to a worker. This only forwards."""

from ._runtime.children import follow_parent, keep_journal
from ._runtime.guards import _start_unwatched
from ._runtime.handler import Handler, _Replacement
from ._runtime.inherited import inherited
from ._runtime.install import crashes_from_driver, install_from_driver

__all__ = [
    "Handler",
    "_Replacement",
    "_start_unwatched",
    "crashes_from_driver",
    "follow_parent",
    "inherited",
    "install_from_driver",
    "keep_journal",
]
