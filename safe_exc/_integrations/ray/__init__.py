"""Ray: its `tasks`, the switch in its `exports`, its workers' `deaths`, and its `libraries`."""

from . import deaths, exports, libraries, tasks

__all__ = ["deaths", "exports", "libraries", "tasks"]
