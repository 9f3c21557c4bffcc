"""The exception classes that users can name."""


class RemoteError(Exception):
    """Base of the stand-ins for ``Exception`` classes that this process does not have.

    A stand-in has the name and module of the missing class, and also inherits each of its
    ancestors that this process does have.
    """

    __module__ = "safe_exc"


class DecodeError(ValueError):
    """The data given to ``loads`` or ``from_dict`` is not a failure that this release can read."""

    __module__ = "safe_exc"
