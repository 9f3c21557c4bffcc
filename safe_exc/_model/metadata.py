"""What we know about an exception that we built, kept out of sight of ``vars(exc)``."""

from types import FrameType, TracebackType
from typing import Any

from .native import native_reduce, set_dict
from .policy import Policy
from .record import Recipe, Sender, State


class Metadata(dict[str, Any]):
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
    # What `sanitize` copied. Containers that the two share still point at it.
    original: BaseException | None = None
    # Locals that an entrypoint read, before the frames could be cleared.
    variables: dict[FrameType, dict[str, Any]] | None = None
    # The policy of the entrypoint that raised this copy.
    policy: Policy | None = None

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


NO_METADATA = Metadata()


def metadata_of(exc: BaseException) -> Metadata:
    attributes = native_reduce(exc)[-1]
    return attributes if type(attributes) is Metadata else NO_METADATA


def attach_metadata(exc: BaseException) -> Metadata:
    native = native_reduce(exc)
    metadata = Metadata(native[2]) if len(native) > 2 else Metadata()
    set_dict(exc, metadata)
    return metadata
