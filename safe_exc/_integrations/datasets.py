"""``datasets.map`` raises when a pid in its pool has changed, and never asks for the results."""

import functools
from collections.abc import Iterator
from typing import Any

from .._crashes.parent import story_of
from ..integrations import Patch, ignore_errors
from ._deaths import blame, crash_hook


class _Pool:
    """Stands for a pool. A task that we fail for a death stays unready, as it would without us.

    Otherwise ``datasets`` could see that first, and raise our error in place of its own.
    """

    def __init__(self, pool: Any) -> None:
        self._real, self.workers = pool, list(pool._pool)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        result = self._real.apply_async(*args, **kwargs)
        is_ready, now, before = result._event.is_set, self._real._pool, self.workers
        result.ready = lambda: is_ready() and now == before
        return result


@crash_hook("datasets", "datasets.arrow_dataset", "datasets.builder")
def explain_in_map(module: Any, patch: Patch) -> None:
    bare = module.iflatmap_unordered

    @functools.wraps(bare)
    def iflatmap_unordered(pool: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        watched = _Pool(pool)
        try:
            yield from bare(watched, *args, **kwargs)
        except RuntimeError as error:
            with ignore_errors():
                if str(error).startswith("One of the subprocesses has abruptly died"):
                    ended = [each for each in watched.workers if each not in pool._pool]
                    first, *others = filter(None, (story_of(each.pid) for each in ended))
                    blame(error, first, others=others)
            raise

    patch.attribute(module, "iflatmap_unordered", iflatmap_unordered)
