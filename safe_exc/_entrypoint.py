"""The names that a task's pickle holds when it goes to a worker. This only forwards."""

from ._runtime.children import follow_parent, keep_journal
from ._runtime.drivers import install_from_driver
from ._runtime.environment import follow_variables
from ._runtime.guards import _start_unwatched
from ._runtime.handler import Handler, _Replacement
from ._runtime.inherited import inherited

__all__ = [
    "Handler",
    "_Replacement",
    "_start_unwatched",
    "follow_parent",
    "follow_variables",
    "inherited",
    "install_from_driver",
    "keep_journal",
]
