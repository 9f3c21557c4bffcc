"""Every use of CPython's private parts. A new Python version is most likely to break this file."""

import _signal  # type: ignore[import-not-found]
import _thread
import abc
import io
import linecache
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType, TracebackType
from typing import Any

IS_WINDOWS = sys.platform == "win32"
_winapi: Any = __import__("_winapi") if IS_WINDOWS else None
# The pure-Python pair. Unlike the C pair, they let a subclass handle single opcodes.
PythonPickler: Any = pickle._Pickler
PythonUnpickler: Any = pickle._Unpickler
current_frame = sys._getframe
# From 3.13, ``threading.Lock`` pickles under a name that older versions lack.
new_lock = _thread.allocate_lock
_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def reset_lock(lock: Any) -> None:
    lock._at_fork_reinit()


def signal_handlers() -> Iterator[Any]:
    """Return the handlers that are written in Python. The public ``getsignal`` is far slower."""
    return filter(callable, map(_signal.getsignal, range(1, _signal.NSIG)))


def lock_of_condition(condition: Any) -> object:
    return condition._lock


def started_with_faulthandler() -> bool:
    """Whether Python enabled it as it started. It then writes to standard error."""
    is_asked = "faulthandler" in sys._xoptions or os.environ.get("PYTHONFAULTHANDLER")
    return bool(is_asked or sys.flags.dev_mode)


def is_lazy_import(value: object) -> bool:
    """Whether `value` stands for an import that has not run yet, as it can from Python 3.15."""
    return type(value) is _LAZY_IMPORT


def is_importing(module: object) -> bool:
    """Whether the code of this module is still running, as part of its import."""
    return getattr(getattr(module, "__spec__", None), "_initializing", False) is True


def after_import(module: Any, callback: Callable[[], None]) -> None:
    """Call back when the import of a module that `is_importing` has ended, well or not.

    Its loader is already running, so it is too late to wrap that. But the last thing that an import
    does is to clear a flag on the module's spec, and a subclass of the spec's class can hear that.
    """
    spec = module.__spec__
    plain: Any = type(spec)

    def set_attribute(_self: object, name: str, value: object) -> None:
        plain.__setattr__(spec, name, value)
        if name == "_initializing" and not value:
            plain.__setattr__(spec, "__class__", plain)
            callback()

    if plain.__module__ != __name__:  # Otherwise we are listening already.
        members = {"__setattr__": set_attribute, "__slots__": ()}
        spec.__class__ = type(plain.__name__, (plain,), members)


def give_own_abc_caches(cls: type) -> None:
    """Do what ``ABCMeta.__new__`` does. Without it, a class shares its parent's caches."""
    abc._abc_init(cls)  # type: ignore[attr-defined]


def enum_members(cls: type) -> dict[str, Any]:
    """Return an enum's members. Unlike ``__members__``, this runs no property of a metaclass."""
    return vars(type)["__dict__"].__get__(cls).get("_member_map_", {})  # type: ignore[no-any-return]


def enum_state(member: object) -> tuple[Any, Any]:
    """Return a member's name and value, which its class may hide behind properties."""
    return object.__getattribute__(member, "_name_"), object.__getattribute__(member, "_value_")


def interactive_lines(code: CodeType) -> Sequence[str]:
    """Return the source of code from the prompt or ``-c``, which Python keeps from 3.13."""
    read = getattr(linecache, "_getlines_from_code", None)
    return () if read is None else read(code)


def suggest_name(exc: NameError, tb: TracebackType) -> str | None:
    """Return the name that "Did you mean" would offer, if the ``traceback`` module has one."""
    if sys.version_info >= (3, 12):
        return traceback._compute_suggestion_error(exc, tb, exc.name)  # type: ignore[attr-defined,no-any-return]
    # On 3.10, importing the backport of exception groups makes ``traceback`` suggest names too.
    backport = sys.modules.get("exceptiongroup._formatting") if sys.version_info < (3, 11) else None
    return None if backport is None else backport._compute_suggestion_error(exc, tb)


def peek_locals(frame: FrameType) -> dict[str, Any]:
    live = frame.f_locals
    values = dict(live)
    code = frame.f_code
    # Before 3.13, reading leaves a snapshot on the frame. It would outlive the ``except`` block
    # and tie the exception into a cycle, so empty it unless a debugger or locals() holds it too.
    if sys.version_info < (3, 13) and code.co_flags & 1 and sys.getrefcount(live) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            live.pop(name, None)
    return values


class _Keeper:
    """A trace function that traces nothing, should its frame run again."""

    def __init__(self, kept: object) -> None:
        self.kept = kept

    def __call__(self, *_: object) -> None:
        pass


def keep_alive_with(frame: FrameType, obj: object) -> None:
    """Keep `obj` alive for as long as a frame that has finished.

    A frame's trace function is the only place in it that takes any object and that no tool shows.
    A frame that is still running may need its own, for a debugger, and is left alone.
    """
    if all(running is not frame for running, _ in traceback.walk_stack(current_frame())):
        frame.f_trace = _Keeper(obj)


def _template() -> Iterator[None]:
    yield


# A generator's frame needs no call, so it has no ``f_back`` to keep the caller's frames alive.
# Without CO_OPTIMIZED and CO_NEWLOCALS, its ``f_locals`` is the dict that we give it.
_TEMPLATE = _template.__code__.replace(co_flags=_template.__code__.co_flags & ~0b11)

Span = tuple[int | None, int | None, int | None, int | None]


def make_code(names: tuple[str, str, str], first_line: int, span: Span) -> CodeType:
    """Make the code for `make_frame`. `names` are its file, its function and the qualified name."""
    changes: dict[str, Any] = {"co_filename": names[0], "co_name": names[1]}
    changes["co_firstlineno"], changes["co_linetable"] = _line_table(first_line, *span)
    if sys.version_info >= (3, 11):
        changes["co_qualname"] = names[2]
    return _TEMPLATE.replace(**changes)


def make_frame(code: CodeType, names: dict[str, Any], variables: dict[str, Any]) -> FrameType:
    """Return a frame that never ran, with copies of these globals and locals.

    Python has no constructor for frames. But running a generator's code only makes the generator,
    whose ``gi_frame`` is a real frame with the file, name and position that `make_code` gave it.
    """
    return eval(code, names.copy(), variables.copy()).gi_frame  # type: ignore[no-any-return]


def is_made_frame(frame: FrameType) -> bool:
    return frame.f_code.co_code == _TEMPLATE.co_code


def _line_table(
    first_line: int,
    line: int | None,
    end_line: int | None,
    column: int | None,
    end_column: int | None,
) -> tuple[int, bytes]:
    """Return the first line, and a table that gives each instruction this position."""
    size = len(_TEMPLATE.co_code)
    if sys.version_info < (3, 11):
        if line is None or not 0 <= line - first_line < 100_000:
            return max(line or 0, 0), bytes([size, 0])
        jumps, rest = divmod(line - first_line, 127)
        return first_line, bytes([0, 127] * jumps + [size, rest])
    table = bytearray()
    delta = (line or 0) - first_line
    for start in range(0, size // 2, 8):
        units = min(8, size // 2 - start)
        # Entry kinds in CPython's location table: 14 is the long form, 15 is no location.
        table.append(0x80 | (15 if line is None else 14) << 3 | units - 1)
        if line is None:
            continue
        signed = -delta << 1 | 1 if delta < 0 else delta << 1
        columns = (0 if n is None else n + 1 for n in (column, end_column))
        for number in (signed, (end_line or line) - line, *columns):
            while number >= 64:
                table.append(64 | number & 63)
                number >>= 6
            table.append(number)
        delta = 0
    return first_line, bytes(table)


def raw_environment() -> Mapping[Any, Any]:
    """Return the variables as the system has them. Decoding them all takes ten times as long."""
    return getattr(os.environ, "_data", os.environ)


# WINDOWS


def is_exiting(handle: int) -> bool:
    """Whether Windows is ending this process. It has a code before its pipes are closed."""
    return bool(_winapi.GetExitCodeProcess(handle) != _winapi.STILL_ACTIVE)


def take_message(handle: int) -> io.BytesIO | None:
    """Read a pipe's next message in one step, or return None at once if there is none.

    Python reads it in two. But a long message leaves the pipe if its writer dies, and the
    second step then fails, or takes another's message for the rest of this one.
    """
    message, error = io.BytesIO(), _winapi.ERROR_MORE_DATA
    while error == _winapi.ERROR_MORE_DATA:
        size = _winapi.PeekNamedPipe(handle)[1]
        reading, _ = _winapi.ReadFile(handle, size, overlapped=True)
        reading.cancel()  # Unless it is done.
        _, error = reading.GetOverlappedResult(True)
        message.write(reading.getbuffer())
    return None if error else message
