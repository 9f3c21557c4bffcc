"""Put off what only some programs need, since every worker waits for ``import safe_exc``."""

import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast


@contextlib.contextmanager
def eager_imports() -> Iterator[None]:
    """Have our own modules import at once within this block, though Python was told to be lazy.

    From 3.15 it can put off every import. But ours register hooks, and a worker that is failing may
    be unable to import.
    """
    if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":
        theirs = sys.get_lazy_imports_filter()

        def is_lazy(importer: str, *rest: object) -> bool:
            is_ours = str(importer).partition(".")[0] == "safe_exc"
            return not is_ours and (theirs is None or theirs(importer, *rest))

        sys.set_lazy_imports_filter(is_lazy)
        try:
            yield
        finally:
            sys.set_lazy_imports_filter(theirs)
    else:
        yield


def on_first_use(
    namespace: dict[str, Any], homes: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return the ``__getattr__`` and ``__dir__`` of a module.

    `homes` says where each such name is.
    """

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        with eager_imports():
            found = getattr(importlib.import_module(homes[name], namespace["__package__"]), name)
        if not isinstance(found, type):
            found.__module__ = namespace["__name__"]  # So that it pickles by its public name.
        return namespace.setdefault(name, found)

    return load, lambda: sorted({*namespace, *homes})


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(re.compile(*self._arguments), name))


def lazy_pattern(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Like ``re.compile``, but it compiles on first use."""
    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))
