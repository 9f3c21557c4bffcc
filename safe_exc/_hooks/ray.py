"""Ray test-pickles a task's error, ships tasks by value, and raises a class that it generates."""

from __future__ import annotations

import pickle
import sys
from typing import TYPE_CHECKING, Any

from .._attempt import Failure, attempt, message_of, or_else
from .._classes import real_class, subclass
from .._format import DELIVERY, Call, step
from .._frames import walk
from .._graph import cause_of, context_of, link, set_cause, suppresses, traceback_of
from .._layout import layout_of, members_of
from .._meta import attach_meta, meta_of
from .._parts import blank, read_parts, set_args
from .._picklers import dialect_of_class
from .._pickling import register
from .._reducing import own_reduction
from .._sealed import seal
from .._state import fill

if TYPE_CHECKING:
    from .._format import Reduction
    from ._patch import Patch

# Where ``RayTaskError`` keeps the cause in its ``args``.
_CAUSE = 2


class _EnvelopeError(Exception):
    """Takes a ``RayTaskError``'s place while Ray formats and pickles it."""

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> Reduction:
        error = self.args[0]
        pickler = sys.modules["ray.cloudpickle"].CloudPickler
        cause = Call(seal(error.cause, dialect_of_class(pickler)))
        attributes = {name: value for name, value in vars(error).items() if name != "cause"}
        return step(DELIVERY, "ray", _with_cause(error.args, None), attributes, cause)


def _with_cause(args: tuple[Any, ...], cause: object) -> tuple[Any, ...]:
    return (*args[:_CAUSE], cause, *args[_CAUSE + 1 :])


def _behind_failed_str(cause: Any) -> Any:
    """Ray's profiler calls ``str()`` on a task's error, and reports whatever that raises."""
    if isinstance(cause, BaseException) and (context := context_of(cause)) is not None:
        names = [tb.tb_frame.f_code.co_name for tb in walk(traceback_of(cause))]
        if "ray._raylet.ProfileEvent.__exit__" in names and message_of(context) is None:
            return context
    return cause


def send(module: Any, patch: Patch) -> None:
    task_error = module.RayTaskError

    def initialise(
        original: Any,
        self: Any,
        function_name: str,
        traceback_str: str,
        cause: Any,
        *a: Any,
        **k: Any,
    ) -> None:
        original(self, function_name, traceback_str, None, *a, **k)  # Nothing to test-pickle.
        cause = _behind_failed_str(cause)
        self.cause, self.args = cause, _with_cause(self.args, cause)
        if isinstance(cause, BaseException):
            register(type(cause), lasting=True)  # Libraries on Ray also pickle the error itself.

    def to_bytes(original: Any, self: Any) -> Any:
        if type(self) is not task_error or not isinstance(self.cause, BaseException):
            return original(self)
        return original(_EnvelopeError(self))

    patch.around(
        task_error, "__init__", initialise, "self", "function_name", "traceback_str", "cause"
    )
    patch.around(task_error, "to_bytes", to_bytes, "self")


def deliver(args: tuple[Any, ...], attributes: dict[str, Any], cause: BaseException) -> object:
    # Its constructor would test-pickle the cause again.
    error = blank(sys.modules["ray.exceptions"].RayTaskError, None, ())
    vars(error).update(attributes, cause=cause)
    set_args(error, _with_cause(args, cause))
    return error


def receive(module: Any, patch: Patch) -> None:
    def make_dual(original: Any, self: Any) -> Any:
        if not _is_ours(self.cause):
            return original(self)
        dual = attempt(original, self)
        if isinstance(dual, Failure):
            # Ray sets attributes and calls ``__new__``, which some classes refuse.
            dual = or_else(None, _dual, module.RayTaskError, self)
        if dual is None:
            return original(self)
        # The class is made for this one error. Ray Data raises it again ``from None``.
        type(dual).__cause__ = property(_own_or_tasks_cause, set_cause)
        return dual

    def as_instance(original: Any, self: Any) -> Any:
        error = original(self)
        if _is_ours(self.cause):
            _mirror(self.cause, error)
        return error

    patch.around(module.RayTaskError, "make_dual_exception_instance", make_dual, "self")
    patch.around(module.RayTaskError, "as_instanceof_cause", as_instance, "self")


def _own_or_tasks_cause(error: Any) -> BaseException | None:
    own = cause_of(error)
    return cause_of(error.cause) if own is None else own


def _is_ours(cause: object) -> bool:
    return isinstance(cause, BaseException) and meta_of(cause).origin is not None


def _dual(task_error: type, error: Any) -> BaseException:
    cause = error.cause
    name = f"RayTaskError({type(cause).__name__})"
    bases = (task_error, real_class(type(cause)))
    ancestors = tuple(f"{base.__module__}:{base.__qualname__}" for base in (*bases, Exception))
    parts = read_parts(cause)
    # An extension type may construct itself through the class, where Ray's ``__init__`` would run.
    name_parts = task_error.__module__, name, name, ancestors
    parts.cls = subclass(bases, name_parts, __init__=lambda *_, **__: None)
    parts.message, parts.recipe, parts.state = message_of(error), None, None
    dual: Any = _construct(parts.cls, cause) if layout_of(type(cause)).extension else None
    if type(dual) is not parts.cls:
        dual = blank(parts.cls, parts.group, members_of(cause))
    fill(dual, attach_meta(dual), parts)
    vars(dual).update(vars(error))
    return dual  # type: ignore[no-any-return]


def _construct(cls: type, cause: BaseException) -> Any:
    """Run the cause's own reducer on a subclass."""
    func, args = own_reduction(cause)[:2]
    if getattr(func, "__self__", None) is type(cause):
        return getattr(cls, func.__name__)(*args)
    return cls(*args) if func is type(cause) else None


def _mirror(cause: BaseException, error: BaseException) -> None:
    """Ray forwards only the names that its class lacks, so ``errno`` would read None."""
    link(error, cause_of(cause), context_of(cause), suppresses(cause))
    parts, fields = read_parts(cause), layout_of(type(error)).fields
    for name, value in (parts.fields or {}).items():
        if name in fields:
            or_else(None, fields[name].__set__, error, value)
    for name, value in (parts.attributes or {}).items():
        if name == "__notes__" or hasattr(type(error), name):
            vars(error).setdefault(name, value)


# A worker where this fails runs the task as before.
_BOOTSTRAP = """\
try:
    import safe_exc
    safe_exc.install()
except Exception:
    pass
"""
# exec(_BOOTSTRAP, {}), with no entry in the memo, whose numbering belongs to the pickle after it.
_PREFIX = b"".join(
    (
        pickle.GLOBAL + b"builtins\nexec\n",
        pickle.BINUNICODE + len(_BOOTSTRAP).to_bytes(4, "little") + _BOOTSTRAP.encode(),
        pickle.EMPTY_DICT + pickle.TUPLE2 + pickle.REDUCE + pickle.POP,
    )
)


def install_in_workers(module: Any, patch: Patch) -> None:
    """A worker never imports a task's module, so the task's own pickle calls ``install()``."""

    def pickle_dumps(original: Any, *args: Any, **kwargs: Any) -> bytes:
        data: bytes = original(*args, **kwargs)
        return data[:2] + _PREFIX + data[2:]  # After the protocol number.

    patch.around(module, "pickle_dumps", pickle_dumps, "obj")
