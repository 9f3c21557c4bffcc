"""Write one thing as one step, for a receiver that has safe_exc or for any receiver.

Pickle writes a call when an object's ``__reduce_ex__`` returns a function and its arguments: a
reduction. So to put a step into a pickle, we either return its reduction to a pickler that has
asked about an object, or give the pickler a `Helper` that returns it.
"""

import binascii
import io
import operator
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any

from .._model.copyreg_entries import displaced_reducer
from .._model.layout import constructor_args, layout_of, pack_name
from .._model.native import ATOMS, traceback_of
from .._model.placeholder import Placeholder
from .._model.record import Record, has_plain_values
from .._model.synthetic import must_freeze_unseen, real_class
from .._policy.failing_closed import must_withhold
from .._policy.gate import Gate, Outgoing, outgoing
from .._policy.last_resort import class_name, withheld_fields, withheld_text
from .._policy.policy import Policy, Rules
from .._policy.size import fit
from .._traceback.packing import Packer
from .._traceback.sites import walk
from .._traceback.stack import Stack
from .._util.attempt import attempt
from . import fallback
from . import format as fmt
from .fallback import Programs
from .format import ExceptionRow, Link, Row, Table
from .read import load, load_portable

Reduction = tuple[Any, ...]
# Makes a step from a row, and from the programs that a receiver without us would run on it.
Style = Callable[[Row, Programs], Reduction]

NO_PROGRAMS = b"", b""
# No bytes of ours lie deeper in a step than this.
MAX_DEPTH = 6
MAX_DESCRIPTION = 1000


class Helper:
    """An object of ours that is given to a pickler, and that loads as something else."""

    __slots__ = ()


class Call(Helper):
    """Loads as the result of a reduction: ``Call((len, ("abc",)))`` loads as 3."""

    __slots__ = ("reduction",)

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return self.reduction


class CallableCall(Call):
    """A `Call` whose result is a function. Pickle wants a reduction to start with a callable."""

    __slots__ = ()

    def __call__(self, *args: object) -> Any:
        return self.reduction[0](*self.reduction[1])(*args)


class Later(Helper):
    """Like `Call`, but ``func(*args)`` gives the reduction only when the pickler gets this far.

    A pickler writes a tuple's items in order, so in ``(x, Later(f))``, `f` runs after all of `x`
    has been written, and can act on what happened meanwhile.
    """

    __slots__ = ("args", "func")

    def __init__(self, func: Callable[..., Reduction], *args: object) -> None:
        self.func, self.args = func, args

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return self.func(*self.args)


class _Loader(Helper):
    """Loads as the function that runs portable steps in the receiver."""

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return fallback.FIND_LOADER if protocol else _as_ascii(fallback.FIND_LOADER)

    def __call__(self, options: dict[str, Any]) -> object:
        return load_portable(options)


class _LoaderOptions(Call):
    """Loads as the loader's one argument, ``{"buffers": (first program, second program, row)}``."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return dict, ((("buffers", self.reduction if protocol else _as_ascii(self.reduction)),),)


def _as_ascii(data: Any, depth: int = MAX_DEPTH) -> Any:
    """Write our bytes as base64, since people keep protocol 0 as text. They lie only in tuples."""
    if type(data) is bytes and not data.isascii():
        return Call((binascii.a2b_base64, (binascii.b2a_base64(data).decode(),)))
    if type(data) is not tuple or not depth:
        return data
    items = tuple(_as_ascii(item, depth - 1) for item in data)
    return data if all(map(operator.is_, items, data)) else items


_LOADER = _Loader()


def direct(row: Row, _programs: Programs = NO_PROGRAMS) -> Reduction:
    """Make a step for a receiver that has safe_exc."""
    return load, (fmt.VERSION, *row)


def portable(row: Row, programs: Programs) -> Reduction:
    """Make a step for any receiver."""
    return _LOADER, (_LoaderOptions((*programs, row)),)


def for_binary_protocol(step: Reduction) -> Reduction:
    """Return a quicker form of the same step, for a protocol that is known not to be 0."""
    loader, args = step
    return (loader, ({"buffers": args[0].reduction},)) if loader is _LOADER else step


def same_as(obj: object) -> Reduction:
    """Loads as whatever `obj` loads as. If the pickler has written that, it is the same object."""
    return operator.getitem, ((obj,), 0)


def look_up(table: Table, key: int) -> Call:
    """Loads as what an earlier step has put in `table`, or as None."""
    return Call((dict.get, (table, key)))


def first_loadable(first: object, second: object) -> CallableCall:
    """Loads as `first`, or as `second` for a receiver in which `first` fails to load."""
    choices = pickle.dumps(first, 4), pickle.dumps(second, 4)
    return CallableCall((pickle.loads, (fallback.first_that_loads(*choices),)))


def only_without_us(func: object, *args: object) -> Call:
    """Loads as None, but a receiver without us gets the result of this call, if it works."""
    return Call(portable((fmt.IGNORE, func, args), fallback.CALL_OR_NONE))


def size_of(reduction: Reduction) -> int:
    return len(pickle.dumps(Call(reduction), 3))


# EXCEPTIONS


class Prepared:
    """A record whose values are ready for the pickler."""

    # The class itself, where the pickler sends it whole.
    by_value: type | None = None
    # A trial has seen, or could not rule out, exceptions inside its values.
    may_hold_exceptions = False

    def __init__(self, record: Record, is_plain: bool) -> None:
        self.record = record
        # Nothing in it can fail to load, or lead to another exception.
        self.is_plain = is_plain


def reduce_record(
    prepared: Prepared, packer: Packer, table: Table, key: int, members: Any, style: Style
) -> Reduction:
    """Return the step that builds an exception and puts it in `table`.

    `members` is as in its row.
    """
    record, by_value = prepared.record, prepared.by_value
    row = row_of(record, packer, table, key, by_value, members)
    if style is direct:
        return direct(row)
    func, args = bare_call(record, members and members[1])
    func, state = by_value if func is None else func, bare_state(record)
    name = layout_of(record.cls).bare_name if func is None else None
    # A value may have needed the instance before its constructor could run.
    shared = not prepared.is_plain or members is not None
    programs = fallback.for_exception(name, True, shared, state is not None)
    return style((*row, func, args, state, describe(record)), programs)  # With a `BareEnd`.


def reduce_reference(
    prepared: Prepared, table: Table, key: int, members: Any, style: Style, *, with_recipe: bool
) -> Reduction:
    """Return the step that makes an empty instance, which the exception's own step fills later.

    A pickler remembers an object only after it has written the arguments of its reduction. So with
    ``exc.task.error = exc``, it asks about `exc` again while it writes ``task``, and gets this.
    """
    record, by_value = prepared.record, prepared.by_value
    layout, freeze = layout_of(record.cls), must_freeze_unseen(record)
    # As in the bare pickle, a value that reads the instance while it loads finds its args.
    with_recipe = with_recipe and not record.singleton and bool(record.recipe or not members)
    recipe = bare_call(record, None) if with_recipe else None
    row = fmt.ReferenceRow(
        table, key, layout.packed_name, by_value, record.group, members, recipe, freeze
    )
    constructed = bool(with_recipe or members)
    func, args = bare_call(record, members and members[1]) if constructed else (None, ())
    end = fmt.BareEnd(by_value if func is None else func, args, None, describe(record))
    name = layout.bare_name if end.func is None else None
    programs = fallback.for_exception(name, constructed, shared=True, with_state=False)
    return style((fmt.REFERENCE, *row, *end), programs)


def row_of(
    record: Record, packer: Packer, table: Table, key: int, by_value: object, members: object
) -> Row:
    """Return a step's number and an `ExceptionRow`, as a plain tuple, which is quicker to make."""
    return (
        fmt.SINGLETON if record.singleton else fmt.EXCEPTION,
        table,
        key,
        layout_of(record.cls).packed_name,
        by_value,
        record.group,
        members,
        record.recipe and bare_call(record, None),
        record.args,
        record.fields,
        record.attributes,
        record.state,
        record.message,
        record.lost,
        packer.pack(record.frames) if isinstance(record.frames, Stack) else None,
        record.origin,
        record.subject,
    )


def plain_rows(
    graph: Outgoing, indexes: Iterable[int], table: Table, goes_whole: Callable[[Any], bool] | None
) -> dict[int, Row]:
    """Return, by index, the rows of those records that are plain data, as are their members.

    Such a row needs no help from a pickler, and cannot fail to load, so it is written as it is and
    needs no step. `goes_whole` says whether the pickler would send a class itself.
    """
    rows: dict[int, Row] = {}
    for index in indexes:
        record = graph.records[index]
        is_plain = has_plain_values(record) and not (goes_whole and goes_whole(record.cls))
        if is_plain and (not record.members or rows.keys() >= set(record.members)):
            rows[index] = row_of(record, graph.packer, table, index, None, record.members or None)
    return rows


def links_of(records: Sequence[Record], indexes: Iterable[int]) -> list[Link]:
    links = []
    for index in indexes:
        record = records[index]
        if record.suppress or record.context is not None or record.cause is not None:
            links.append((index, record.cause, record.context, record.suppress))
    return links


def bare_call(record: Record, members: Sequence[object] | None) -> tuple[Any, Any]:
    """Return what plain pickle would call, with None for the class, and the arguments."""
    if record.recipe is None:
        return None, constructor_args(record, members)
    func, args = record.recipe
    return None if func is record.cls or func is real_class(record.cls) else func, args


def bare_state(record: Record) -> Any:
    """Return what plain pickle would give ``__setstate__``."""
    if record.state is not None or record.recipe is not None:
        return record.state and record.state[0]
    if not record.fields:
        return record.attributes
    added = layout_of(record.cls).added
    builtin = {k: v for k, v in record.fields.items() if k not in added and k != "obj"}
    return {**builtin, **(record.attributes or {})} or None


def describe(record: Record) -> str:
    """Return the class's name and the message, without the repr of any value."""
    message, args = record.message, record.args
    if message is None:
        is_text = len(args) == 1 and type(args[0]) is str
        message = args[0] if is_text else ", ".join(map(_brief, args[:8]))
    return f"{layout_of(record.cls).title}: {message[:MAX_DESCRIPTION]}"


def _brief(arg: Any) -> str:
    if type(arg) is str:
        return arg[:MAX_DESCRIPTION]
    is_short = type(arg) in ATOMS and sys.getsizeof(arg) < MAX_DESCRIPTION
    return repr(arg) if is_short else "..."


def reduce_withheld(exc: BaseException) -> Reduction:
    """Return the last resort: one plain row, which needs little stack and no trial."""
    text, name = withheld_text(exc), pack_name(class_name(exc))
    values: Any = {"args": (text,), "fields": withheld_fields(exc), "message": text}
    row = ExceptionRow({}, 0, name, **values, lost=("policy",))
    return portable((fmt.EXCEPTION, *row, text), (fallback.GIVE_ERROR, fallback.GIVE_ERROR))


# NAMES AND PLACEHOLDERS


def reduce_global(module: str, qualname: str, style: Style) -> Reduction:
    """Send a class or function by name, so that a receiver which lacks it still loads the rest."""
    return style((fmt.GLOBAL, module, qualname), fallback.for_global(module, qualname))


def reduce_class(cls: type[BaseException], style: Style) -> Reduction:
    layout = layout_of(cls)
    return style((fmt.CLASS, layout.packed_name), fallback.for_global(*layout.bare_name))


def reduce_placeholder(value: Placeholder, style: Style = portable) -> Reduction:
    """Send a placeholder. A receiver without us gets its repr."""
    if value._global is not None:
        return reduce_global(*value._global, style)
    names, kept = value._names and "\0".join(value._names), value._attributes or None
    row = fmt.PlaceholderRow(value.type_name, value.value_repr, value._reason, names, kept)
    return style((fmt.PLACEHOLDER, *row, repr(value)), fallback.GIVE_LAST_ITEM)


# TRACEBACKS THAT TRAVEL AS VALUES


def reduce_traceback(gate: Gate, tb: TracebackType, style: Style = portable) -> Reduction:
    return reduce_stack(gate.stack(tb), tb, gate.restricts(tb), style)


def reduce_lone_traceback(
    route: Rules,
    holder: BaseException,
    handled: BaseException | None = None,
    policy: Policy | None = None,
) -> Reduction:
    """Send a traceback that is in no failure of ours. `holder` is from `holder_of`."""
    tb: Any = traceback_of(holder)

    def encode(graph: Outgoing) -> tuple[Reduction, int]:
        frames = graph.records[0].frames
        reduction = reduce_stack(frames if isinstance(frames, Stack) else Stack(()), tb, True)
        return reduction, size_of(reduction)

    try:
        gate = Gate(route, holder, policy, handled)
        if (limit := gate.rules.max_bytes) is None:
            return reduce_traceback(gate, tb)
        return fit(outgoing(gate), limit, encode)
    except Exception as fault:
        if not must_withhold(fault, holder, policy, handled):
            raise
    return same_as(None)


def reduce_stack(
    stack: Stack,
    tb: TracebackType,
    is_restricted: bool,
    style: Style = portable,
    last: Any = None,
    worker_line: str | None = None,
) -> Reduction:
    """Send `stack`, which is what the gate has left of `tb`, or only its `last` frames."""
    if last is not None:
        stack, tb = Stack(stack.sites[-last:]), list(walk(tb))[-last:][0]
    bare = None if style is direct else bare_traceback(stack, tb, is_restricted)
    row = fmt.TRACEBACK, Packer().pack(stack), *([worker_line] if worker_line else ()), bare
    return style(row, fallback.GIVE_LAST_ITEM)


def bare_traceback(stack: Stack, tb: TracebackType, is_restricted: bool) -> Call | None:
    """Return the traceback for a receiver without us, if we took tracebacks over from tblib."""
    reducer = displaced_reducer(TracebackType)
    if reducer is None or not stack.sites:
        return None
    pickler = pickle.Pickler(file := io.BytesIO())
    pickler.dispatch_table = {TracebackType: reducer}
    # tblib can be told to read locals, so under a policy it gets only frames that we have rebuilt.
    failed = attempt(pickler.dump, stack.to_traceback() if is_restricted else tb)
    return None if failed else only_without_us(pickle.loads, file.getvalue())
