"""Ray: the failures of its `tasks`, the switch in its `exports`, and the `libraries` on it."""

from . import exports, libraries, tasks

__all__ = ["exports", "libraries", "tasks"]
