"""The names that stored pickles hold. This path never changes, and it only forwards."""

from ._pickle import version1 as version1  # Adds its steps to `load`.
from ._pickle.reader import load as load
from ._pickle.reader import load_portable as load_portable


def portable_loader(_program: bytes) -> object:
    """Stands where ``pickle.loads`` would run a program that searches for the loader."""
    return load_portable
