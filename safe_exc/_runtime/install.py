"""Put the hooks in place, and take them out again."""

from typing import Any

from .._pickle import reducer
from .._util.lock import LOCK
from .._util.public import PublicName
from . import registry

_active: set[object] = set()
_FOR_LIFE = object()


class Installation:
    """One call to `install`. The hooks stay until every installation has been undone."""

    def __init__(self) -> None:
        self._token = object()
        self._last_report: dict[str, str] = {}

    @property
    def hooks(self) -> dict[str, str]:
        """Each hook's name, with ``"hooked"`` or ``"failed: "`` and the reason.

        A library appears once it has been imported.
        """
        with LOCK:
            if self._token not in _active:
                return dict(self._last_report)
            return {"exceptions": "hooked", "tracebacks": "hooked", **registry.report()}

    def uninstall(self) -> None:
        """Undo this installation. What others have patched since is left alone."""
        with LOCK:
            if self._token in _active:
                _active.remove(self._token)
                if not _active:
                    registry.set_installed(False)
                    reducer.set_installed(False)

    def __enter__(self) -> "Installation":
        return self

    def __exit__(self, *_: object) -> None:
        self.uninstall()

    def __repr__(self) -> str:
        return f"<safe_exc.Installation {self.hooks}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Engines send back what ``client.run(safe_exc.install)`` returns: only the report travels.
        return PublicName(Installation), (), {"_last_report": self.hooks}


def install() -> Installation:
    """Make every exception and traceback in this process travel, and hook each engine in use.

    Call it at import. Engines imported later are hooked then. Calling it again also covers the
    exception classes defined since.
    """
    installation = Installation()
    _activate(installation._token)
    return installation


def _activate(token: object) -> None:
    with LOCK:
        _active.add(token)
        reducer.set_installed(True)
        registry.set_installed(True)


def install_for_life() -> None:
    if _FOR_LIFE not in _active:
        _activate(_FOR_LIFE)
