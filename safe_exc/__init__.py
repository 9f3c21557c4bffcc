"""Get a worker's failure to its caller whole."""

from . import _wire as _wire  # Every pickle that we write names it.
from ._entrypoint import entrypoint
from ._errors import DecodeError, RemoteError
from ._install import Installation, install
from ._meta import Origin, origin
from ._placeholder import Placeholder
from ._sanitize import sanitize
from ._sealed import dumps, loads

__version__ = "0.1.0"
__all__ = [
    "Culprit",
    "DecodeError",
    "Diagnosis",
    "Installation",
    "Origin",
    "Placeholder",
    "RemoteError",
    "diagnose",
    "dumps",
    "entrypoint",
    "from_dict",
    "install",
    "loads",
    "origin",
    "sanitize",
    "to_dict",
]

for _function in (dumps, entrypoint, install, loads, origin, sanitize):
    _function.__module__ = __name__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._diagnose import Culprit, Diagnosis, diagnose
    from ._json.read import from_dict
    from ._json.write import to_dict
else:
    # These need slow parts of the standard library, so they load when first named.
    _LAZY = {
        "Culprit": "_diagnose",
        "Diagnosis": "_diagnose",
        "diagnose": "_diagnose",
        "from_dict": "_json.read",
        "to_dict": "_json.write",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(__import__(f"{__name__}.{_LAZY[name]}", fromlist=[name]), name)
        value.__module__ = __name__
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
