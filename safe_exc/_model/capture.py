"""Take live exceptions apart into records."""

from types import TracebackType
from typing import Any

from .._installed import INSTALLED
from .._traceback.sites import walk
from .._traceback.stack import Stack, stack_of
from .._util.attempt import or_else
from .._util.containers import Cache
from .._util.cpython import peek_locals, suggest_name
from .._util.text import message_of, name_of
from .engines import wrapped_cause
from .graph import ExceptionClasses, Graph
from .layout import layout_of, read_state
from .native import ATOMS, traceback_of
from .placeholder import Placeholder
from .record import Record, Subject
from .reducers import chooses_its_pickling, has_own_reducer, honour_own_pickling
from .synthetic import is_stand_in, must_freeze_copy

# Python suggests nothing for an object with many more names than this.
MAX_NAMES = 2000


def capture_local(exc: BaseException, skip: ExceptionClasses = ()) -> Graph:
    """Return the records of `exc` and of all that it links to, for a copy in this process.

    They keep the live traceback, and even what the class would not pickle.
    """
    graph = Graph(_read_local, skip)
    graph.add(exc)
    return graph


def _read_local(exc: BaseException) -> Record:
    record = read_state(exc)
    layout = layout_of(record.cls)
    record.freeze = must_freeze_copy(record)
    if not layout.synthetic and has_own_reducer(record.cls):
        reduced = read_state(exc)
        honour_own_pickling(reduced)
        record.singleton = reduced.singleton and reduced.recipe is not None
        if layout.extension and reduced.cls is record.cls:
            record.recipe, record.state, record.lost = reduced.recipe, reduced.state, reduced.lost
            record.message = message_of(exc)
            record.freeze |= "state" in record.lost
    if record.attributes and type(record.attributes.get("__notes__")) is list:
        record.attributes["__notes__"] = record.attributes["__notes__"].copy()
    record.frames = traceback_of(exc)
    return record


def capture_one(exc: BaseException, reduction: Any = None, adds_unseen: bool = True) -> Record:
    """Return the record of `exc`, without its links, for the gate. `exc` is left unchanged.

    The other arguments are those of `honour_own_pickling`.
    """
    record = read_state(exc)
    layout = layout_of(record.cls)
    # A received exception of a synthetic class was cut down to its class's wishes by its sender.
    is_cut_down = layout.synthetic and (record.lost or is_stand_in(record.cls))
    may_choose = layout.synthetic or chooses_its_pickling(record.cls, layout)
    if reduction is not None or (may_choose and not is_cut_down):
        honour_own_pickling(record, reduction, adds_unseen)
        if record.singleton:
            _keep_likeness(record)
        elif record.source is not exc:
            layout = layout_of(record.cls)
    if layout.package in INSTALLED.engines:
        _add_lent_attributes(record)
    if record.lost or not layout.builtin_str:
        record.message = message_of(record.source)
    cls, fields = record.cls, record.fields
    if fields and fields.get("obj") is not None and issubclass(cls, AttributeError):
        record.subject = _subject(fields.pop("obj"))
    if (tb := traceback_of(record.source)) is not None:
        record.frames = stack_of(tb)
        if issubclass(cls, NameError):
            record.frames = or_else(
                record.frames, _with_suggestion, record.frames, record.source, tb
            )
    return record


def _add_lent_attributes(record: Record) -> None:
    """Add the attributes that an engine's wrapper looks up on the task's exception.

    The wrapper may arrive as a stand-in, which would not look them up.
    """
    cause = wrapped_cause(record.source)
    if cause is not None and isinstance(record.source, type(cause)) and record.state is None:
        lent = capture_one(cause).attributes if hasattr(record.cls, "__getattr__") else None
        record.attributes = {**(lent or {}), **(record.attributes or {})}


def _keep_likeness(record: Record) -> None:
    if record.recipe is None:
        record.singleton, record.lost = False, ("identity",)
    else:  # The class sends only a reference, so its attributes stay here.
        record.args = tuple(arg for arg in record.args if type(arg) in ATOMS)
        record.fields = record.attributes = None
        record.message = message_of(record.source)


def _subject(obj: Any) -> Subject:
    """Describe ``AttributeError.obj``, which can be a whole model, by its type and its names."""
    joined = or_else("", _joined_names, obj)
    return obj.type_name if type(obj) is Placeholder else name_of(type(obj)), joined


def _joined_names(obj: object) -> str:
    names = dir(obj)
    return "\0".join(names) if len(names) <= MAX_NAMES else ""


# By the stack, the missing name, and all that the search for a suggestion depends on.
_suggested: Cache[tuple[object, ...], Stack] = Cache(50 * MAX_NAMES)


def _with_suggestion(stack: Stack, exc: NameError, tb: TracebackType) -> Stack:
    """Add the one name that "Did you mean" needs, so that the frame's others can stay here."""
    name, frame = exc.name, [*walk(tb)][-1].tb_frame
    variables = peek_locals(frame)
    is_attribute = "self" in variables and or_else(False, hasattr, variables["self"], name)
    key = stack, name, is_attribute, len(frame.f_builtins), *variables, None, *frame.f_globals
    if (known := _suggested.get(key)) is not None:
        return known
    suggestion = or_else(None, suggest_name, exc, tb)
    peek_locals(frame)  # Drops the snapshot that the search left on the frame.
    if suggestion:
        stack = Stack([*stack.sites[:-1], stack.sites[-1]._replace(suggestion=suggestion)])
    if stack.is_shareable():
        _suggested.put(key, stack, len(key) + len(stack.sites))
    return stack
