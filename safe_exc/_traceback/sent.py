"""The source of a function that this process sent by value, for a worker that cannot read it.

A worker has no notebook cell, and may lack the main script. Some picklers even replace the file's
name, so that a function pickles the same wherever it is defined. People hash those pickles, so we
leave them as they are. Instead a worker that finds no source sends a digest of the code, and the
caller looks that up among the code that it has sent.
"""

import binascii
import marshal
from types import CodeType

from .._util.cache import Cache

MAX_FUNCTIONS = 8192
# What cloudpickle writes in place of a file's name.
NO_FILE = "<dynamic-code>"

_sent: Cache[str, CodeType] = Cache(MAX_FUNCTIONS)


def code_digest(code: CodeType) -> str:
    """The same in each process, and for every file name."""
    constants = [each for each in code.co_consts if type(each) in (str, bytes, int, float)]
    names = [str.__str__(name) for name in (code.co_name, *code.co_names, *code.co_varnames)]
    parts = code.co_code, code.co_firstlineno, code.co_linetable, names, constants
    return f"{binascii.crc32(marshal.dumps(parts, 2)):08x}"  # Later versions record sharing.


def remember(code: CodeType) -> None:
    if code.co_filename != NO_FILE and _sent.get(digest := code_digest(code)) is not code:
        _sent.put(digest, code)


def sent_code(digest: str, name: str) -> CodeType | None:
    code = _sent.get(digest)
    return code if code is not None and code.co_name == name else None
