"""Tell when the reader of a command's output has gone, as ``head`` does."""

import errno

from .._util.cpython import IS_WINDOWS


def is_closed_pipe(error: BaseException) -> bool:
    if IS_WINDOWS and type(error) is OSError:  # It mostly says only "Invalid argument".
        return error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError)
