"""What we know about an exception that we built, kept out of sight of ``vars(exc)``.

An attribute such as ``exc._origin`` would show in ``vars(exc)``, in pickles and in comparisons. A
table on the side will not do either, since a builtin exception takes no weak reference. But Python
accepts a subclass of ``dict`` as an instance's ``__dict__``. So the user's attributes are that
dict's items, and what we know is its own attributes: ``vars(exc).origin``, never ``exc.origin``.
"""

from types import TracebackType
from typing import Any

from .native import Chain, native_reduce, set_dict
from .record import Recipe, Sender, State


class Tagged(dict[str, Any]):
    """A ``__dict__`` in whose own attributes we leave what must never travel as an attribute."""

    # The entrypoint's policy, and the locals that it read before the frames could be cleared.
    tag: Any = None
    variables: Any = None
    # What `keep_chain` remembered.
    kept_chain: Chain | None = None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # A class's reducer often returns ``self.__dict__``. That must pickle as a plain dict.
        return dict, (), None, None, iter(self.items())


class Metadata(Tagged):
    """The ``__dict__`` of each exception that we build. Its own attributes are the metadata."""

    origin: Sender | None = None
    # The traceback as it arrived, for engines that clear ``__traceback__`` on the caller's side.
    frames: TracebackType | None = None
    # The sender's message, for a synthetic class to show.
    message: str | None = None
    # Names of the parts that did not arrive as they were.
    lost: tuple[str, ...] = ()
    # The real class's recipe and state, which a synthetic class cannot use but passes on.
    kept: tuple[Recipe | None, State | None] = (None, None)
    # Whether its class's constructor has run for it in this process.
    is_constructed = False
    # What `sanitize` copied. Containers that the two share still point at it.
    original: BaseException | None = None


NO_METADATA = Metadata()


def metadata_of(exc: BaseException) -> Metadata:
    attributes = native_reduce(exc)[-1]
    return attributes if type(attributes) is Metadata else NO_METADATA


def attach_metadata(exc: BaseException) -> Metadata:
    native = native_reduce(exc)
    metadata = Metadata(native[2]) if len(native) > 2 else Metadata()
    set_dict(exc, metadata)
    return metadata


def tags_of(exc: BaseException) -> Tagged:
    """Return the tags of `exc`, for reading only: all that have none share one empty object."""
    attributes = native_reduce(exc)[-1]
    return attributes if isinstance(attributes, Tagged) else NO_METADATA


def attach_tags(exc: BaseException) -> Tagged:
    """Return the tags of `exc`, for writing. This does not make it an exception that we built."""
    native = native_reduce(exc)
    attributes = native[2] if len(native) > 2 else {}
    if not isinstance(attributes, Tagged):
        set_dict(exc, attributes := Tagged(attributes))
    return attributes


def tag_of(exc: BaseException) -> Any:
    return tags_of(exc).tag


def set_tag(exc: BaseException, tag: object) -> None:
    attach_tags(exc).tag = tag
