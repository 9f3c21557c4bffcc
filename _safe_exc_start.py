"""Import safe_exc as soon as the program has imported ``pickle``, as every engine does.

``safe_exc_start.pth`` runs this as Python starts, if ``SAFE_EXC`` or ``SAFE_EXC_CRASHES`` is set.
The package reads those itself. This lies outside the package, and imports nothing, so that a
program which sends no failure anywhere pays for none of it.
"""

import sys

TYPE_CHECKING = False  # Importing ``typing`` would take longer than all the rest.
if TYPE_CHECKING:
    from typing import Any


def _import_package() -> None:
    try:
        __import__("safe_exc")
    except Exception as error:  # The program's own import of ``pickle`` must still succeed.
        if sys.stderr is not None:
            sys.stderr.write(f"SAFE_EXC is set, but safe_exc does not import: {error!r}\n")


class _Finder:
    """Leaves the finding to the others. It stays on ``sys.meta_path`` once it has done its job,
    since removing it would make an import on another thread skip a finder.
    """

    is_listening = True

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "pickle" or not self.is_listening:
            return None
        self.is_listening = False  # Other finders may ask every finder too, which includes us.
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next(filter(None, specs), None)
        finally:
            self.is_listening = True
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        if module.__spec__.loader is self:
            module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        _import_package()


if "pickle" in sys.modules:
    _import_package()
else:
    sys.meta_path.insert(0, _Finder())
