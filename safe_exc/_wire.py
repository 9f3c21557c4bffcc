"""The names that stored pickles hold. This path never changes, and it only forwards."""

from ._pickle.read import load as load
from ._pickle.read import load_portable as load_portable
from ._switch.status import NamedRedact as NamedRedact


def portable_loader(_program: bytes) -> object:
    """Stands where ``pickle.loads`` would run a program that searches for the loader."""
    return load_portable
