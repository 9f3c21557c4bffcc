"""Hear when a module has been imported, so that import order does not matter."""

import sys
import threading
from collections.abc import Callable
from typing import Any

# A sandbox puts another table in its place, and imports its own copies into that.
_MODULES = sys.modules


class Watcher:
    """A ``sys.meta_path`` entry that leaves the finding and the loading to the others."""

    def __init__(self, wants: Callable[[str], bool], imported: Callable[[str], None]) -> None:
        self._wants, self._imported = wants, imported
        self._searching: set[tuple[int, str]] = set()

    def set_active(self, active: bool) -> None:
        present = self in sys.meta_path
        if active and not present:
            sys.meta_path.insert(0, self)
        elif present and not active:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        search = threading.get_ident(), name
        # Other watchers also ask every finder, which includes us.
        if not self._wants(name) or search in self._searching:
            return None
        self._searching.add(search)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next((spec for spec in specs if spec is not None), None)
        finally:
            self._searching.discard(search)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, self._imported)
        return spec


class _Loader:
    def __init__(self, loader: Any, imported: Callable[[str], None]) -> None:
        self._loader, self._imported = loader, imported

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        spec = module.__spec__
        if spec.loader is self:
            spec.loader = module.__loader__ = self._loader
        is_the_programs = _MODULES.get(spec.name) is module
        self._loader.exec_module(module)
        if is_the_programs:
            self._imported(spec.name)
