"""The names that a task's pickle holds when it goes to a worker. This only forwards."""

from ._decorator.entrypoint import inherited
from ._decorator.handler import Handler
from ._switch.children import follow_parent, install_from_driver, keep_journal
from ._switch.environment import follow_variables
from ._util.attempt import warn

__all__ = [
    "Handler",
    "follow_parent",
    "follow_variables",
    "inherited",
    "install_from_driver",
    "keep_journal",
]


def __getattr__(name: str) -> object:
    # Such a pickle may swallow the error, and run its task without the policy.
    if name == "_Replacement":
        warn("safe_exc cannot apply an entrypoint from an older release: upgrade its sender")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
