"""Give a received exception what its constructor sets here, as the bare pickle does.

The receiver may have a newer version of the class, whose methods read an attribute that the
sender's version never had.
"""

import copy
from types import FunctionType
from typing import Any

from .._util.log import log_ignored
from .layout import layout_of, members_of
from .metadata import NO_METADATA, metadata_of
from .placeholder import Placeholder
from .state import constructor_args, read_state
from .synthetic import suppress_finalizer


def add_what_the_constructor_sets(exc: BaseException) -> None:
    """It runs once, on another instance, so it changes nothing that has travelled."""
    cls = type(exc)
    if type(cls.__init__) is not FunctionType and type(cls.__new__) is not FunctionType:
        return
    layout, metadata = layout_of(cls), metadata_of(exc)
    if metadata is NO_METADATA or metadata.is_constructed or layout.synthetic:
        return
    metadata.is_constructed = True
    record = read_state(exc)
    args = constructor_args(record, members_of(exc) if record.group else None)
    if "policy" in record.lost or Placeholder in map(type, args):
        return  # These are not the arguments that the bare pickle would have given it.
    try:
        built = cls(*map(_unshared, args))
    except (Exception, SystemExit) as error:
        log_ignored(error)
        return  # The bare pickle fails here too.
    if type(built) is cls:
        suppress_finalizer(built)
        made = read_state(built)
        for name, value in (made.attributes or {}).items():
            if name != "__notes__":
                metadata.setdefault(name, value)
        for name in layout.slots.intersection(made.fields or ()).difference(record.fields or ()):
            layout.fields[name].__set__(exc, (made.fields or {})[name])


def _unshared(arg: Any) -> Any:
    """A constructor may add to a list that it is given, and has done so once already."""
    return copy.copy(arg) if type(arg) in (list, dict, set) else arg
