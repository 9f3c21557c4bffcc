"""What leaves the process with an exception, in either form."""

from __future__ import annotations

import sys

from ._attempt import name_of, or_else
from ._frames import REBUILT, annotated, annotations_of, pack_sites, pack_traceback, sites_of, walk
from ._graph import traceback_of
from ._layout import import_module
from ._locals import capture_locals, peek_locals
from ._meta import meta_of
from ._placeholder import Placeholder, placeholder_with_names
from ._reducing import take_apart

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._frames import Site
    from ._parts import Parts

# Python suggests nothing for an object with many more names than this.
MAX_NAMES = 2000


def outgoing_parts(exc: BaseException) -> Parts:
    parts = take_apart(exc)
    if parts.fields and "obj" in parts.fields and issubclass(parts.cls, AttributeError):
        obj = parts.fields["obj"]
        if obj is not None and type(obj) is not Placeholder:
            # It can be a whole model. Its names are enough for "Did you mean".
            names = tuple(name for name in or_else([], dir, obj) if type(name) is str)
            reason = "AttributeError.obj never travels"
            parts.fields["obj"] = placeholder_with_names(
                name_of(type(obj)), None, reason, names if len(names) <= MAX_NAMES else ()
            )
    return parts


def outgoing_sites(exc: BaseException, with_locals: bool) -> list[Site]:
    tb = traceback_of(exc)
    sites = sites_of(tb)
    captured = meta_of(exc).locals
    if with_locals or captured:
        for position, entry in enumerate(walk(tb)):
            frame = entry.tb_frame
            values = captured.get(frame) if captured else None
            if values is None and with_locals and REBUILT not in frame.f_globals:
                values = capture_locals(frame)
            if values:
                sites[position] = annotated(sites[position], values, None)
    if sites and issubclass(type(exc), NameError):
        suggestion = or_else(None, _suggestion, exc)
        if suggestion:
            sites[-1] = annotated(sites[-1], annotations_of(sites[-1])[0], suggestion)
    return sites


def packed_frames(exc: BaseException, with_locals: bool) -> list[bytes]:
    if with_locals or meta_of(exc).locals or issubclass(type(exc), NameError):
        return pack_sites(outgoing_sites(exc, with_locals))
    return pack_traceback(traceback_of(exc))


def _suggestion(exc: NameError) -> str | None:
    """The one name that "Did you mean" needs, so that the frame's other names can stay here."""
    tb = traceback_of(exc)
    printer, args = "traceback", [exc, tb, exc.name]
    if sys.version_info < (3, 12):
        # On 3.10, importing the backport makes ``traceback`` suggest names too.
        printer, args = "exceptiongroup._formatting", [exc, tb]
        if sys.version_info >= (3, 11) or printer not in sys.modules:
            return None
    found: str | None = import_module(printer)._compute_suggestion_error(*args)
    *_, last = walk(tb)
    peek_locals(last.tb_frame)  # Drops the snapshot that the search left on the frame.
    return found
