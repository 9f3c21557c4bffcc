"""Take live exceptions apart into records."""

from types import TracebackType
from typing import Any

from .._traceback.sites import CallSite, is_rebuilt, walk
from .._traceback.stack import Stack, stack_of
from .._util.attempt import or_else
from .._util.cpython import peek_locals, suggest_name
from .._util.text import message_of, name_of
from .engines import ENGINE_PACKAGES, wrapped_cause
from .frame_locals import read_locals
from .graph import ExceptionClasses, Graph, every_link, printed_links
from .layout import layout_of
from .metadata import metadata_of
from .native import ATOMS, traceback_of
from .origin import first_sender, note_origin, this_process
from .own_pickling import has_own_reducer, honour_own_pickling
from .placeholder import Placeholder
from .policy import ENTRYPOINT_POLICIES, PICKLE, Policy, Rules, rules_for
from .record import Record, Subject
from .redaction import Redactor
from .state import read_state
from .synthetic import is_stand_in

# Python suggests nothing for an object with many more names than this.
MAX_NAMES = 2000


def capture(exc: BaseException, rules: Rules | None, skip: ExceptionClasses = ()) -> Graph:
    """The records of `exc` and of all that it links to, as `rules` let them leave the process.

    With None for `rules` they are for a copy in this process, which keeps the live traceback and
    even what the class would not pickle. `exc` is left unchanged.
    """
    graph = Graph(_read_local, skip) if rules is None else outgoing_graph(rules)
    graph.add(exc)
    if rules is not None and rules.origin_note:
        note_origin(graph.records[0], rules.redact)
    return graph


def rules_of(exc: BaseException, route: Rules, given: Policy | None = None) -> Rules:
    return rules_for(route, _entrypoints_policy(exc) if ENTRYPOINT_POLICIES else None, given)


def _entrypoints_policy(root: BaseException) -> Policy | None:
    """An engine, or the user, may have wrapped what an entrypoint raised."""
    found, seen = [root], {id(root)}
    for exc in found:
        if (policy := metadata_of(exc).policy) is not None:
            return policy
        for linked in (*every_link(exc), wrapped_cause(exc)):
            if linked is not None and id(linked) not in seen:
                seen.add(id(linked))
                found.append(linked)
    return None


def outgoing_graph(rules: Rules) -> Graph:
    """An empty graph that captures each exception which is added to it."""
    if rules is PICKLE:
        return Graph(capture_one)
    redactor = None if rules.redact is None else Redactor(rules.redact)

    def read(exc: BaseException) -> Record:
        record = capture_one(exc, rules)
        _restrict(record, rules)
        if redactor is not None:
            redactor.apply(record)
        return record

    return Graph(read, (), every_link if rules.suppressed else printed_links)


def outgoing_stack(tb: TracebackType, rules: Rules) -> Stack:
    """For a traceback that travels by itself."""
    if rules is PICKLE:
        return stack_of(tb)
    frames = capture(Exception().with_traceback(tb), rules).records[0].frames
    return frames if isinstance(frames, Stack) else Stack(())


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


def capture_one(exc: BaseException, rules: Rules = PICKLE) -> Record:
    """One exception apart from its links, before the rules take anything away."""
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
        record.origin = (first_sender(exc) if is_wrapper else None) or (
            (*this_process(), dict(rules.labels)) if rules.labels else this_process()
        )
    if rules.frames and (tb := traceback_of(exc)) is not None:
        record.frames = stack_of(tb)
        if rules.locals or issubclass(cls, NameError) or metadata_of(exc).variables:
            record.frames = _annotated(record.frames, exc, tb, rules)
    return record


def _restrict(record: Record, rules: Rules) -> None:
    if not rules.origin:
        record.origin = None
    if not rules.attributes and not record.singleton:
        _drop_attributes(record)
    if rules.source == "none" and record.fields:
        record.fields.pop("_metadata", None)  # A SyntaxError's whole file.
    if isinstance(record.frames, Stack):
        if rules.source != "function":
            record.frames = record.frames.with_source(rules.source)
        if rules.locals is False and any(
            site.variables or site.values for site in record.frames.sites
        ):
            record.frames = record.frames.changed(_without_locals)


def _without_locals(site: CallSite) -> CallSite:
    return site._replace(variables=(), values=())


def _drop_attributes(record: Record) -> None:
    """``args`` and the builtin fields stay, since the message is made from them."""
    added, before = layout_of(record.cls).added, len(record.values())
    record.fields = {k: v for k, v in (record.fields or {}).items() if k not in added}
    record.attributes = {k: v for k, v in (record.attributes or {}).items() if k == "__notes__"}
    # The class's own reducer would bring its attributes back.
    if len(record.values()) < before or record.recipe or record.state:
        record.recipe = record.state = None
        record.lost += ("attributes",)
        if record.message is None:
            record.message = message_of(record.source)


def _keep_likeness(record: Record) -> None:
    if record.recipe is None:
        record.singleton, record.lost = False, ("identity",)
    else:  # The class sends only a reference, so its attributes stay here.
        record.args = tuple(arg for arg in record.args if type(arg) in ATOMS)
        record.fields = record.attributes = None
        record.message = message_of(record.source)


def _subject(obj: Any) -> Subject:
    """``AttributeError.obj`` can be a whole model. Its names are enough for "Did you mean"."""
    joined = or_else("", _joined_names, obj)
    return obj.type_name if type(obj) is Placeholder else name_of(type(obj)), joined


def _joined_names(obj: object) -> str:
    names = dir(obj)
    return "\0".join(names) if len(names) <= MAX_NAMES else ""


def _annotated(stack: Stack, exc: BaseException, tb: TracebackType, rules: Rules) -> Stack:
    """Add what belongs to this one failure, which a cached stack cannot hold."""
    sites, earlier = list(stack.sites), metadata_of(exc).variables or {}
    for position, entry in enumerate(walk(tb)):
        frame = entry.tb_frame
        variables = earlier.get(frame)
        if variables is None and rules.locals and not is_rebuilt(frame):
            variables = read_locals(frame, rules)
        if variables:
            sites[position] = sites[position]._replace(**variables)
    if issubclass(type(exc), NameError):
        # This one name is all that "Did you mean" needs, so the frame's other names stay here.
        suggestion = or_else(None, suggest_name, exc, tb)
        peek_locals(frame)  # Drops the snapshot that the search left on the frame.
        if suggestion:
            sites[-1] = sites[-1]._replace(suggestion=suggestion)
    return Stack(sites)
