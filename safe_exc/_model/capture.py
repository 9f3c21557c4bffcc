"""Take live exceptions apart into records."""

import functools
from types import TracebackType
from typing import Any

from .._traceback.sites import is_rebuilt, walk
from .._traceback.stack import Stack, stack_of
from .._traceback.variables import read_variables
from .._util.attempt import or_else
from .._util.cpython import peek_locals, suggest_name
from .._util.text import message_of, name_of
from .engines import ENGINE_PACKAGES
from .graph import ExceptionClasses, Graph
from .layout import layout_of
from .metadata import metadata_of
from .native import ATOMS, traceback_of
from .origin import first_sender, this_process
from .own_pickling import has_own_reducer, honour_own_pickling
from .placeholder import Placeholder
from .record import Record, Subject
from .state import read_state
from .synthetic import is_stand_in

# Python suggests nothing for an object with many more names than this.
MAX_NAMES = 2000


def capture(
    exc: BaseException,
    *,
    leaving: bool = True,
    skip: ExceptionClasses = (),
    with_locals: bool = False,
) -> Graph:
    """The records of `exc` and of all that it links to. `exc` is left unchanged.

    With ``leaving=False`` they are for a copy in this process, which keeps the live traceback and
    even what the class would not pickle.
    """
    graph = outgoing_graph(with_locals) if leaving else Graph(_read_local, skip)
    graph.add(exc)
    return graph


def outgoing_graph(with_locals: bool = False) -> Graph:
    """An empty graph that captures each exception which is added to it."""
    return Graph(functools.partial(capture_one, with_locals=True) if with_locals else capture_one)


def _read_local(exc: BaseException) -> Record:
    record = read_state(exc)
    layout = layout_of(record.cls)
    # A finaliser runs once, for the original, so the copy is of a subclass that has none.
    record.freeze = hasattr(record.cls, "__del__")
    if not layout.synthetic and has_own_reducer(record.cls):
        reduced = read_state(exc)
        honour_own_pickling(reduced)
        record.singleton = reduced.singleton and reduced.recipe is not None
        if layout.extension:
            record.recipe, record.state, record.lost = reduced.recipe, reduced.state, reduced.lost
            record.message = message_of(exc)
            record.freeze |= "state" in record.lost
    if record.attributes and type(record.attributes.get("__notes__")) is list:
        record.attributes["__notes__"] = record.attributes["__notes__"].copy()
    record.frames = traceback_of(exc)
    return record


def capture_one(exc: BaseException, with_locals: bool = False) -> Record:
    """What leaves the process with one exception, apart from its links."""
    record = read_state(exc)
    cls = record.cls
    layout = layout_of(cls)
    # A received exception of a synthetic class was cut down to its class's wishes by its sender.
    if not layout.synthetic or not (record.lost or is_stand_in(cls)):
        honour_own_pickling(record)
        if record.singleton:
            _keep_likeness(record)
    if record.lost or not layout.builtin_str:
        record.message = message_of(exc)
    if record.fields and record.fields.get("obj") is not None and issubclass(cls, AttributeError):
        record.subject = _subject(record.fields.pop("obj"))
    if record.origin is None:
        is_wrapper = layout.package in ENGINE_PACKAGES
        record.origin = (first_sender(exc) if is_wrapper else None) or this_process()
    if (tb := traceback_of(exc)) is not None:
        record.frames = stack_of(tb)
        if with_locals or issubclass(cls, NameError) or metadata_of(exc).variables:
            record.frames = _annotated(record.frames, exc, tb, with_locals)
    return record


def _keep_likeness(record: Record) -> None:
    if record.recipe is None:
        record.singleton, record.lost = False, ("identity",)
    else:  # The class sends only a reference, so its attributes stay here.
        record.args = tuple(arg for arg in record.args if type(arg) in ATOMS)
        record.fields = record.attributes = None
        record.message = message_of(record.source)


def _subject(obj: Any) -> Subject:
    """``AttributeError.obj`` can be a whole model. Its names are enough for "Did you mean"."""
    names = or_else([], dir, obj)
    joined = or_else("", "\0".join, names) if len(names) <= MAX_NAMES else ""
    return obj.type_name if type(obj) is Placeholder else name_of(type(obj)), joined


def _annotated(stack: Stack, exc: BaseException, tb: TracebackType, with_locals: bool) -> Stack:
    """Add what belongs to this one failure, which a cached stack cannot hold."""
    sites, earlier = list(stack.sites), metadata_of(exc).variables or {}
    for position, entry in enumerate(walk(tb)):
        frame = entry.tb_frame
        variables = earlier.get(frame)
        if variables is None and with_locals and not is_rebuilt(frame):
            variables = read_variables(frame)
        if variables:
            sites[position] = sites[position]._replace(variables=variables)
    if issubclass(type(exc), NameError):
        # This one name is all that "Did you mean" needs, so the frame's other names stay here.
        suggestion = or_else(None, suggest_name, exc, tb)
        peek_locals(frame)  # Drops the snapshot that the search left on the frame.
        if suggestion:
            sites[-1] = sites[-1]._replace(suggestion=suggestion)
    return Stack(sites)
