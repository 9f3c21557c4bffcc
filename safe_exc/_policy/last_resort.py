"""What leaves when our own code fails under a policy that restricts: the class, and no more.

The fault may be a lack of stack or memory, so what is here is flat, and uses none of our caches.
"""

from .._model.layout import ClassName

_FAULT = "safe_exc failed to send"


def withheld_text(exc: BaseException, why: str = _FAULT) -> str:
    return f"<withheld: {why} this {type(exc).__name__}>"


def withheld_fields(exc: BaseException) -> dict[str, str]:
    """Return the fields that show the text. Python prints a SyntaxError from those alone."""
    return {"msg": withheld_text(exc)} if issubclass(type(exc), SyntaxError) else {}


def class_name(exc: BaseException) -> ClassName:
    cls, ancestors = type(exc), []
    for base in cls.__mro__[1:]:
        if issubclass(base, BaseException) and base is not BaseException:
            ancestors.append(f"{base.__module__}:{base.__qualname__}")  # noqa: PERF401
    return ClassName(str(cls.__module__), cls.__qualname__, cls.__name__, tuple(ancestors))


def bare_substitute(exc: BaseException, why: str = _FAULT) -> BaseException:
    """Return a new exception of the nearest builtin class, for code that is not ours to send.

    Any engine can print and pickle that, and doing so runs no code of the real class.
    """
    for base in type(exc).__mro__:
        is_builtin = base.__module__ == "builtins" and issubclass(base, BaseException)
        # These need more than a message.
        if (
            is_builtin
            and not base.__name__.endswith("Group")
            and UnicodeError not in base.__bases__
        ):
            return base(withheld_text(exc, why))  # type: ignore[no-any-return]
    raise TypeError("not an exception")
