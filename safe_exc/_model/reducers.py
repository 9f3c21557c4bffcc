"""Honour the way in which an exception's class asks to be pickled.

A reducer is tried here first, to build a throwaway instance: the probe. If that fails, the reducer
does not work and is passed over. Otherwise whatever it leaves out of its state stays behind. If the
probe shows that it hides something, only what it built travels.
"""

import copy
import functools
import inspect
import operator
import pkgutil
import sys
import types
from collections.abc import Collection
from typing import Any, NamedTuple

from .._util.attempt import Caught, attempt_with_room, or_else
from .._util.secrets import Masker
from .._util.text import is_printable, message_of, repr_of, same_message
from .classes import is_importable
from .copyreg_entries import library_reducer
from .engines import is_engines_own
from .layout import MAX_CLASSES, Layout, constructor_args, layout_of, members_of, read_state
from .metadata import NO_METADATA, metadata_of
from .native import (
    ATOMS,
    Chain,
    cause_of,
    chain_links,
    class_attribute,
    class_dict,
    link,
    native_reduce,
    set_args,
    set_traceback,
    traceback_of,
)
from .record import Recipe, Record, State
from .restore import apply_state, blank, restore
from .synthetic import Synthetic, change_class, frozen_class, real_class, suppress_finalizer

_NO_STATE: State = None, None, None, None
_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_BUILTIN_METHODS = frozenset(
    getattr(cls, name, None)
    for cls in (BaseException, OSError, ImportError, AttributeError)
    for name in _METHODS
) | {None}


def honour_own_pickling(record: Record, reduction: Any = None, adds_unseen: bool = True) -> None:
    """Change `record`, fresh from `read_state`, to what its class wants to send.

    `reduction` is from a pickler's own reducer, which comes before the class's. `adds_unseen` is
    whether an attribute travels that a harmless reducer never saw.
    """
    cls = real_class(record.cls) if issubclass(record.cls, Synthetic) else record.cls
    if reduction is not None and _honour_reducer(record, cls, reduction, adds_unseen):
        return
    if has_own_reducer(cls) and _honour_reducer(record, cls, None, adds_unseen):
        return
    if getattr(cls, "__getstate__", None) not in _BUILTIN_METHODS:
        _honour_getstate(record)
    elif record.attributes and cls.__setstate__ not in _BUILTIN_METHODS:
        record.state = dict(record.attributes), None, None, None


def chooses_its_pickling(cls: type[BaseException], layout: Layout) -> bool:
    """Whether it has a reducer, a ``__getstate__`` or a ``__setstate__`` of its own."""
    if layout.static and not layout.extension:  # As most failures are.
        return library_reducer(cls) is not None
    has_state_methods = _defines(cls, "__getstate__") or cls.__setstate__ not in _BUILTIN_METHODS
    return has_state_methods or has_own_reducer(cls)


def has_own_reducer(cls: type[BaseException]) -> bool:
    return (
        cls.__reduce__ not in _BUILTIN_METHODS
        or cls.__reduce_ex__ not in _BUILTIN_METHODS
        or library_reducer(cls) is not None
        # Only its constructor can restore what an extension type hides.
        or layout_of(cls).extension
    )


def may_blank(cls: type[BaseException]) -> bool:
    """Whether someone has written a reducer for it, which may keep something back on purpose.

    An extension type's is mostly generated, and loses state that nobody meant to hide.
    """
    if is_engines_own(cls):
        return False
    methods = (cls.__reduce__, cls.__reduce_ex__)
    if layout_of(cls).extension:
        return types.FunctionType in map(type, methods) or library_reducer(cls) is not None
    return has_own_reducer(cls)


def _defines(cls: type, name: str) -> bool:
    return getattr(cls, name, None) not in _BUILTIN_METHODS


def own_reduction(exc: BaseException) -> Any:
    """Return what pickle would get from `exc` without us or tblib."""
    cls = real_class(type(exc))
    if (reducer := library_reducer(cls)) is not None:
        return reducer(exc)
    plain = cls.__reduce_ex__ in _BUILTIN_METHODS or issubclass(cls, Synthetic)
    reduction = cls.__reduce__(exc) if plain else cls.__reduce_ex__(exc, 4)
    is_ours = metadata_of(exc) is not NO_METADATA and layout_of(cls).extension
    return _with_native_fields(exc, reduction) if is_ours else reduction


def _with_native_fields(exc: BaseException, reduction: Any) -> Any:
    """Add an extension type's own fields to the state that its reducer gave.

    An extension type's reducer may give the ``__dict__`` alone, once the instance has one.

    Its ``__setstate__`` is still the only way to fill its read-only fields, so give it those too.
    """
    setter = type(exc).__setstate__
    is_native = type(setter) is types.MethodDescriptorType and setter not in _BUILTIN_METHODS
    if not is_native or not _sends_whole_dict(exc, reduction):
        return reduction
    fields = (read_state(exc).fields or {}).items()
    native = {name: value for name, value in fields if value is not None and type(value) in ATOMS}
    return *reduction[:2], {**reduction[2], **native}


def _sends_whole_dict(exc: BaseException, reduction: Any) -> bool:
    has_state = type(reduction) is tuple and len(reduction) == 3
    return has_state and any(reduction[2] is own for own in native_reduce(exc)[2:])


def split_reduction(reduction: Any) -> tuple[Recipe, State]:
    padded: Any = (*reduction, *_NO_STATE[len(reduction) - 2 :])
    func, args, state, items, pairs, setter = padded
    if not callable(func) or not isinstance(args, tuple):
        raise TypeError("__reduce__ must return a callable and a tuple of arguments")
    return (func, tuple(args)), (state, items and list(items), pairs and list(pairs), setter)


class _Trial(NamedTuple):
    recipe: Recipe
    # None if the reducer chose no state.
    state: State | None
    probe: Any
    # Whether the recipe finds an object that exists already, and does not build one.
    is_shared: bool
    # The cause, context and flag that the reducer gave the probe, if it gave it any.
    chain: Chain | None


def _call_recipe(recipe: Recipe) -> tuple[Any, Chain | None]:
    """Return the probe, and the chain that the call gave it.

    A wrapper's recipe may set the cause of the very exception that it holds. That is meant for the
    receiver's copy, so we undo it here.
    """
    func, args = recipe
    held = {id(arg): (arg, chain_links(arg)) for arg in args if isinstance(arg, BaseException)}
    try:
        probe = func(*args)
        return probe, _chain_of(probe)
    finally:
        for arg, before in held.values():
            link(arg, *before)


def _try_reducer(exc: BaseException, cls: type[BaseException], reduction: Any) -> _Trial | str:
    """Run the user's code as a receiver would. Raises if the reducer does not work."""
    if reduction is None:
        reduction = own_reduction(exc)
    if isinstance(reduction, str):
        return reduction
    is_extension = layout_of(cls).extension
    recipe, state = split_reduction(
        _with_native_fields(exc, reduction) if is_extension else reduction
    )
    probe, chain = _call_recipe(recipe)
    # A new object has two references here: `probe` and the argument. With more, the recipe may have
    # found a shared one, and only then is it worth calling again to see.
    if probe is exc or (sys.getrefcount(probe) > 2 and _call_recipe(recipe)[0] is probe):
        return _Trial(recipe, None, probe, True, chain)
    try:
        if len(reduction) == 2 or all(map(operator.is_, state, _NO_STATE)):
            if not (_defines(cls, "__getstate__") and isinstance(probe, cls)):
                return _Trial(recipe, None, probe, False, chain)
            state = exc.__getstate__(), None, None, None
        apply_state(probe, state)
    except BaseException:
        suppress_finalizer(probe)
        raise
    return _Trial(recipe, state, probe, False, _chain_of(probe))


def _chain_of(probe: object) -> Chain | None:
    """Return the links of `probe`, or None unless it is an exception with a cause or a context."""
    chain = chain_links(probe) if isinstance(probe, BaseException) else None
    return None if chain is None or (chain[0] is None and chain[1] is None) else chain


def _honour_reducer(
    record: Record, cls: type[BaseException], reduction: Any, adds_unseen: bool
) -> bool:
    """Change `record` to what the reducer sends.

    Returns False if the reducer is of no use: it does not work, or it only gets something wrong.
    """
    exc = record.source
    trial = attempt_with_room(_try_reducer, exc, cls, reduction)
    if isinstance(trial, Caught):
        return False
    if isinstance(trial, str):
        module = getattr(exc, "__module__", "builtins")
        recipe: Recipe = pkgutil.resolve_name, (f"{module}:{trial}",)
        return _send_as_singleton(record, recipe, is_importable(exc, module, trial))
    func, args = trial.recipe
    if trial.probe is exc:
        leads_back = or_else(None, lambda: func(*copy.deepcopy(args))) is exc
        return _send_as_singleton(record, trial.recipe, leads_back)
    try:
        is_picklers = reduction is not None
        return _follow_probe(record, cls, trial, is_picklers=is_picklers, adds_unseen=adds_unseen)
    finally:
        if not trial.is_shared:
            suppress_finalizer(trial.probe)


def _follow_probe(
    record: Record, cls: type[BaseException], trial: _Trial, *, is_picklers: bool, adds_unseen: bool
) -> bool:
    exc, (recipe, state, probe, is_shared, chain) = record.source, trial
    is_its_class = not is_shared and (type(probe) is cls or type(probe) is record.cls)
    is_extension = layout_of(cls).extension
    # Bare pickle never gets past a reducer that needs the exception itself.
    is_meant = (is_picklers or may_blank(cls)) and id(exc) not in map(id, recipe[1])
    if not is_its_class:
        if not is_meant:
            return False
        if is_shared or not _forgets_the_subclass(cls, type(probe), is_picklers=is_picklers):
            take_place_of(record, probe, None if is_shared else recipe, state)
            _become_source(record, members_of(probe) if record.group else (), chain)
            if traceback_of(exc) is None and isinstance(probe, BaseException):
                set_traceback(record.source, traceback_of(probe))  # A wrapper is never raised.
            return True
    faithful = is_its_class and _shows_the_same(probe, record)
    if not (faithful or is_meant or is_extension):
        return False
    seen = read_state(probe)
    if is_meant and not faithful and name_resources_again(record, seen):
        faithful = is_its_class and _shows_the_same(probe, record)
    blanked = is_meant and keep_blanks(record, seen, recipe, adds_unseen=adds_unseen)
    uses_recipe = is_its_class and (faithful or blanked or is_extension)
    if state is not None:
        if is_extension and _covers(state[0], record.attributes) and not blanked:
            record.state = state  # The class hides nothing, though it may restore only a part.
        else:
            _keep_only_chosen(record, seen, recipe[1], state, is_rebuilt=uses_recipe)
    elif not (faithful or blanked or is_extension):
        return False
    if uses_recipe:
        record.recipe = recipe
    if chain is not None and (chain[0] is None or chain[0] is cause_of(exc)):
        chain = None  # It has set no other cause, so the exception's own chain stays.
    if blanked or chain or not (faithful or is_extension):
        _become_source(record, members_of(probe if blanked and seen.group else exc), chain)
    elif not faithful:
        record.lost += ("state",)
    return True


def _forgets_the_subclass(cls: type[BaseException], made: type, *, is_picklers: bool) -> bool:
    """Whether a reducer builds the class `made` only because it was written for that ancestor."""
    if not issubclass(made, BaseException):
        return False
    if layout_of(made).name == layout_of(cls).name:
        return True  # It makes the class anew.
    if is_picklers or library_reducer(cls) is not None or not issubclass(cls, made):
        return False
    name = "__reduce_ex__" if _defines(cls, "__reduce_ex__") else "__reduce__"
    return issubclass(made, next(base for base in cls.__mro__ if name in class_dict(base)))


def _become_source(record: Record, members: Any, chain: Chain | None) -> None:
    """Build the exception that `record` now describes. From here on, all is read from that.

    It has the `chain` that the reducer gave, or else the exception's own.
    """
    record.message = None
    exc, kept = record.source, record.copy()
    if not layout_of(record.cls).extension:
        kept.recipe = None  # The constructor has run often enough.
    kept.freeze = False
    view = record.source = restore(kept, members)
    suppress_finalizer(view)
    link(view, *(chain or chain_links(exc)))
    set_traceback(view, traceback_of(exc))
    if message_of(view) is None or not is_printable(view):  # It needs what stays behind.
        record.lost += ("state",)
        if change_class(view, or_else(None, frozen_class, type(view))):
            metadata_of(view).message = or_else("", BaseException.__str__, view)


def _covers(state: object, attributes: dict[str, Any] | None) -> bool:
    return isinstance(state, dict) and state.keys() >= (attributes or {}).keys()


def _send_as_singleton(record: Record, recipe: Recipe, leads_back: bool) -> bool:
    """Send a reference to the instance or, if that leads nowhere even here, a copy."""
    record.singleton = True
    record.recipe = recipe if leads_back else None
    return True


def _honour_getstate(record: Record) -> None:
    tried = attempt_with_room(_try_getstate, record)
    if isinstance(tried, Caught):
        return
    probe, state = tried
    if not _shows_the_same(probe, record):
        # The state may leave out what the constructor sets, since the bare pickle calls that.
        built = attempt_with_room(_try_constructor, record, state)
        if type(built) is record.cls and _shows_the_same(built, record):
            suppress_finalizer(probe)
            probe, record.recipe = built, (record.cls, constructor_args(record, None))
        else:
            suppress_finalizer(built)
            record.lost += ("state",)
    _keep_only_chosen(record, read_state(probe), (), state, is_rebuilt=True)
    suppress_finalizer(probe)


def _try_getstate(record: Record) -> tuple[BaseException, State]:
    exc, cls = record.source, record.cls
    state = exc.__getstate__(), None, None, None
    slots = layout_of(cls).slots
    builtin = {name: value for name, value in (record.fields or {}).items() if name not in slots}
    probe = blank(cls, record.group, members_of(exc))
    restore(Record(cls, record.args, builtin, group=record.group, state=state), exc=probe)
    return probe, state


def _try_constructor(record: Record, state: State) -> Any:
    probe = record.cls(*constructor_args(record, None))
    try:
        apply_state(probe, state)
    except BaseException:
        suppress_finalizer(probe)
        raise
    return probe


def _shows_the_same(probe: BaseException, record: Record) -> bool:
    exc, cls = record.source, record.cls
    if layout_of(cls).builtin_str and not record.fields and has_same_items(probe.args, record.args):
        return is_printable(probe) or not is_printable(exc)  # And no value's repr was taken.
    # A message can quote the cause.
    link(probe, *chain_links(exc))
    set_traceback(probe, traceback_of(exc))
    try:
        printable = is_printable(probe) or not is_printable(exc)
        return printable and same_message(message_of(probe), message_of(exc))
    finally:
        link(probe, None, None, False)
        set_traceback(probe, None)


def _keep_only_chosen(
    record: Record, probe: Record, args: tuple[Any, ...], state: State, *, is_rebuilt: bool
) -> None:
    """Cut `record` down to what the class sends itself.

    What is left serves a stand-in and JSON, neither of which can run the class's code. With
    `is_rebuilt`, the receiver's own class makes the other values again.
    """
    offered = [*args, state[0]]
    for holder in state[0] if isinstance(state[0], tuple) else (state[0],):
        offered.append(holder)
        if isinstance(holder, (dict, list)):
            offered += holder.values() if isinstance(holder, dict) else holder
    sent = set(map(id, offered))

    def chosen(values: dict[str, Any] | None) -> dict[str, Any]:
        items = (values or {}).items()
        keeps_all = record.group or not is_rebuilt
        return {k: v for k, v in items if keeps_all or type(v) in ATOMS or id(v) in sent}

    slots = layout_of(record.cls).slots
    fields = {k: v for k, v in (record.fields or {}).items() if k not in slots}
    fields.update((k, v) for k, v in chosen(probe.fields).items() if k in slots)
    notes = (record.attributes or {}).get("__notes__")
    record.attributes = chosen(probe.attributes)
    if notes is not None:
        record.attributes["__notes__"] = notes
    record.fields, record.state = fields, state
    if record.group is None and not sent.union(map(id, probe.args)) >= set(map(id, record.args)):
        record.args = probe.args


def pickles_faithfully(record: Record) -> bool:
    """Whether the class's own pickling gives back all that `record` holds."""
    if record.singleton:
        return record.recipe is not None
    if metadata_of(record.source) is not NO_METADATA:
        return False  # It is a copy, without what the reducer has blanked.
    if record.lost or (record.recipe is None and _defines(record.cls, "__getstate__")):
        return False
    if record.recipe is not None and record.state is not None:
        return True  # `_honour_reducer` has tried it.
    (func, args), state = split_reduction(own_reduction(record.source))
    probe = func(*args)
    try:
        if state[0] is not None:
            probe.__setstate__(state[0])
        again = read_state(probe)
    finally:
        suppress_finalizer(probe)
    return again.cls is record.cls and all(
        (getattr(again, name) or None) == (getattr(record, name) or None)
        for name in ("args", "fields", "attributes", "group")
    )


# WHETHER A REDUCER HIDES SOMETHING
#
# A reducer such as ``return LoginError, (self.user, "***")`` keeps a password out of every pickle.
# The password may be in any attribute, in any form, so such a reducer is obeyed whole. But most
# reducers hide nothing, and only miss what was added after the constructor ran. We still send that.

# A shorter text turns up inside others by chance.
MIN_QUOTE = 4
MAX_DEPTH = 3
_DATA = ATOMS | {list, tuple, dict}


def has_same_items(ones: Collection[Any], others: Collection[Any], depth: int = MAX_DEPTH) -> bool:
    """Runs no ``__eq__`` of the user's."""
    if len(ones) != len(others):
        return False
    for one, other in zip(ones, others, strict=False):
        if one is not other and not _is_same(one, other, depth):
            return False
    return True


def _is_same(one: Any, other: Any, depth: int = MAX_DEPTH) -> bool:
    kind = type(one)
    if one is other or kind is not type(other):
        return one is other
    if kind is dict and depth:
        return has_same_items(one.items(), other.items(), depth)
    if kind in (list, tuple) and depth:
        return has_same_items(one, other, depth - 1)
    return kind in ATOMS and bool(one == other)


def _shows(rebuilt: Any, value: Any) -> bool:
    """Whether `rebuilt` still shows `value`. A text that was formatted twice hides nothing."""
    if type(value) is str and type(rebuilt) is str:
        return value in rebuilt
    return _is_same(value, rebuilt)


def _named(record: Record) -> dict[str, Any]:
    attributes = record.attributes or {}
    return {**record.fields, **attributes} if record.fields else attributes


def name_resources_again(record: Record, probe: Record) -> bool:
    """Give `probe` each text in the args that differs only in naming a resource. True if any does.

    A reducer passes None for a connection, a pool or a file because that cannot travel, and not to
    hide where it leads. The resource stays behind, but "None: timed out" would help nobody.
    """
    rebuilt = _named(probe)
    names = [
        name
        for key, value in _named(record).items()
        if key in rebuilt and rebuilt[key] is None and class_attribute(type(value), "close")
        for name in (repr_of(value), message_of(value))
        if name and Masker().in_repr(name) == name
    ]
    if not names or len(record.args) != len(probe.args):
        return False

    def chosen(own: Any, other: Any) -> Any:
        if type(own) is not str or type(other) is not str:
            return other
        unnamed = functools.reduce(lambda text, name: text.replace(name, "None"), names, own)
        return own if unnamed == other else other

    args = tuple(map(chosen, record.args, probe.args))
    if has_same_items(args, probe.args):
        return False
    probe.args = args
    set_args(probe.source, args)
    return True


def keep_blanks(record: Record, probe: Record, recipe: Recipe, *, adds_unseen: bool) -> bool:
    """If the reducer hides something, leave `record` only the probe's values, and return True.

    It does if the probe has another value anywhere. It may if the probe lacks one, unless it gave
    the constructor everything. Only then, and with `adds_unseen`, does such a value travel.
    """
    own, rebuilt = _named(record), _named(probe)
    others = {k: v for k, v in rebuilt.items() if k in own and not _shows(v, own[k])}
    is_lacking = any(name not in rebuilt and name != "__notes__" for name in own)
    if (
        _hides_an_arg(record.args, probe.args, recipe[1])
        or (record.group is not None and not _is_same_group(record, probe))
        or not all(_is_fresh(value, own[name]) for name, value in others.items())
        or (is_lacking and not adds_unseen)
        or ((is_lacking or others) and not _passes_everything(record, recipe))
    ):
        notes = {k: v for k, v in (record.attributes or {}).items() if k == "__notes__"}
        record.args, record.group, record.fields = probe.args, probe.group, probe.fields
        record.attributes = {**(probe.attributes or {}), **notes}
        return True
    for values in record.fields or {}, record.attributes or {}:
        values.update({name: value for name, value in others.items() if name in values})
    return False


def _is_fresh(rebuilt: object, value: object) -> bool:
    """Whether the constructor has made another object of the same class, such as a new lock.

    We cannot compare the two, so the new one travels, but it does not count as a difference.
    """
    return type(rebuilt) is type(value) and type(value) not in _DATA


def _hides_an_arg(args: Any, rebuilt: Any, given: Any) -> bool:
    if len(args) == len(rebuilt):
        return not all(map(_shows, rebuilt, args))
    return not set(map(id, args)) <= set(map(id, (*rebuilt, *given)))


def _is_same_group(record: Record, probe: Record) -> bool:
    if record.group is None or probe.group is None or record.group[0] != probe.group[0]:
        return False
    return has_same_items(members_of(record.source), members_of(probe.source))


@functools.lru_cache(maxsize=MAX_CLASSES)
def _parameters(cls: type[BaseException]) -> int:
    """Return how many parameters the constructor has, without ``*args`` and with ``**kwargs``."""
    if types.FunctionType not in (type(cls.__init__), type(cls.__new__)):
        return 0  # A builtin constructor keeps all that it is given in ``args``.
    parameters = inspect.signature(cls).parameters.values()
    return sum(each.kind is not each.VAR_POSITIONAL for each in parameters)


def _passes_everything(record: Record, recipe: Recipe) -> bool:
    """Whether the reducer gives the constructor all that it takes, and only the exception's own.

    An empty argument counts as left out, since any exception may hold an empty value by chance.
    """
    cls, own = record.cls, record.values()
    func, given = recipe[0], [arg for arg in recipe[1] if arg is not cls]
    count = or_else(None, _parameters, cls)
    if count is None or len(given) < count:
        return False
    if type(func) is types.FunctionType and len(recipe[1]) < func.__code__.co_argcount:
        return False
    return all(not _is_empty(arg) and any(_is_same(arg, value) for value in own) for arg in given)


def _is_empty(value: object) -> bool:
    return type(value) in _DATA and not value


def take_place_of(
    record: Record, probe: object, recipe: Recipe | None, state: State | None
) -> None:
    """Make `record` that of `probe`, for a reducer that sends something else altogether."""
    record.lost = ()
    if isinstance(probe, BaseException):
        other = read_state(probe)
        record.cls, record.args, record.group = other.cls, other.args, other.group
        record.fields, record.attributes = other.fields, other.attributes
        record.recipe, record.state = recipe, state
    else:  # A failure has to arrive as an exception.
        record.args, record.fields, record.attributes = (probe,), None, None
        record.recipe = record.state = None
        if record.group is not None:
            record.cls = Exception if issubclass(record.cls, Exception) else BaseException
            record.group = None
