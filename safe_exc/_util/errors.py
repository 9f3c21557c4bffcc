"""The exception classes that users can name. Their pickles hold this module's path."""


class RemoteError(Exception):
    """Base of the stand-ins for ``Exception`` classes that this process does not have.

    A stand-in has the name and module of the missing class, and also inherits each of its
    ancestors that this process does have.
    """


class DecodeError(ValueError):
    """The data given to ``loads`` or ``from_dict`` is not a failure that this release can read."""


class WorkerDied(Exception):
    """A worker's process ended in the middle of its work, or as it started.

    ``signal`` is the signal that ended it, or else ``exit_code`` is what it exited with. ``task``
    is the name of the function that it was running. Each is None where it is not known.
    Without ``install(crashes=True)``, only a ``Pool`` whose initializer fails raises it.
    """

    # For when a policy has kept the attributes back.
    signal: int | None = None
    exit_code: int | None = None
    task: str | None = None

    def __init__(
        self,
        *args: object,
        signal: int | None = None,
        exit_code: int | None = None,
        task: str | None = None,
    ) -> None:
        super().__init__(*args)
        self.signal, self.exit_code, self.task = signal, exit_code, task


def require_exception(value: object, function: str) -> None:
    if issubclass(type(value), BaseException):
        return
    if isinstance(value, type):
        passed = f"the class {value.__qualname__}"
    else:
        passed = "None" if value is None else f"a value of type {type(value).__qualname__}"
    raise TypeError(f"{function}() takes an exception instance, but got {passed}")
