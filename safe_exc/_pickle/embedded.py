"""Write an exception inside someone else's pickle.

Their pickler calls one of the reducers here, by ``copyreg`` or by ``reducer_override``. `_reduce`
chooses its answer:

- what it got without us, for a caller that only copies or hashes;
- a parcel, where a policy must see every value, or the exception is all that the pickle holds;
- the class's own reduction, for an exception that is mere data;
- otherwise a step, from the `Scope` that lasts for as long as that pickler's dump.

There is no second try here, since the pickler has written what came before. So a value that is
more than plain data gets a trial first.
"""

import functools
import io
import operator
import pkgutil
import threading
import weakref
from collections.abc import Callable
from types import FrameType, FunctionType, TracebackType
from typing import Any

from .._installed import INSTALLED
from .._model import reducers
from .._model.classes import every_exception_class, is_importable
from .._model.engines import is_engines_own
from .._model.layout import layout_of, members_of
from .._model.metadata import NO_METADATA, Marked, metadata_of
from .._model.native import ATOMS, cause_of, context_of, suppresses, traceback_of
from .._model.own_pickling import own_reduction, pickles_faithfully
from .._model.synthetic import Synthetic
from .._policy.faults import is_restricted, must_withhold
from .._policy.gate import Gate, Outgoing, outgoing
from .._policy.reach import holder_of
from .._policy.rules import UNASKED_PICKLE
from .._util.attempt import or_else
from .._util.cpython import current_frame
from .._util.log import ignore_errors
from . import fallback, picklers, steps
from . import format as fmt
from .fallback import Programs
from .format import Row, Table
from .message import InnerPickler, Wrapping, parcel_of, with_distrust
from .picklers import ASKING_ABOUT, DISPLACED, PLAIN, UNHOOKED, PicklerTraits, treatment_for
from .routes import is_ours, route_for
from .salvage import Salvage
from .scan import has_plain_values, is_plain
from .steps import Call, Later, Loader, Reduction, same_as
from .write import Prepared, Writer

# Plain pickle recurses, and the verdict is not kept, so only a small exception is left to it.
MAX_EXCEPTIONS, MAX_OBJECTS, MAX_BYTES = 20, 32, 1 << 16


# HOW A PICKLER COMES TO ASK US


def claim_classes(*, every: bool) -> None:
    """Have plain pickle ask us about `every` class, or only about those that tblib has taken.

    Being asked changes no pickle by itself: `is_ours` decides that.
    """
    classes: list[type] = [TracebackType, *every_exception_class()]
    for cls in classes:
        # Our own classes need no entry, which would keep them alive, unless tblib made one.
        if (every and Synthetic not in cls.__mro__) or reducers.has_generic_reducer(cls):
            ours = _reduce_traceback if cls is TracebackType else reduce_exception
            reducers.claim(cls, ours, lasting=False)


def register(exc: BaseException) -> None:
    """Have plain pickle ask us about `exc`, a copy of ours, even when we are not installed."""
    is_singleton = not INSTALLED.options.plain_pickle and metadata_of(exc) is NO_METADATA
    reducers.claim(type(exc), _reduce_singleton if is_singleton else reduce_exception, lasting=True)


def register_beneath(cls: type, reducer: reducers.Reducer) -> None:
    ours = _reduce_traceback if cls is TracebackType else reduce_exception
    reducers.register_beneath(cls, reducer, ours)


def reducer_override(displaced: Any, cares_for: tuple[type, ...]) -> Callable[[Any, Any], Any]:
    """A ``reducer_override``. Unlike ``copyreg``, it sees classes that are defined later.

    It runs for each object, so `displaced` is called only for instances of `cares_for`.
    """
    wanted = (BaseException, TracebackType, *cares_for)

    def override(self: Any, obj: Any) -> Any:
        if not issubclass(type(obj), wanted):
            return NotImplemented
        if _is_any_failure(obj) and ASKING_ABOUT.get() is not obj:
            traits = PicklerTraits(self)
            # A reducer of the pickler's own goes first, unless a policy must see what it gives.
            if not traits.has_own_entry(type(obj)) or is_restricted(obj):
                return _reduce(obj, current_frame().f_back, traits)
        reduction = NotImplemented if displaced is None else displaced(self, obj)
        if reduction is NotImplemented and type(obj) is TracebackType and _takes_tracebacks(self):
            return _reduce_lone_traceback(obj, current_frame().f_back)
        return reduction

    setattr(override, DISPLACED, displaced)
    return override


def _is_any_failure(obj: object) -> bool:
    """Whether our ``reducer_override`` takes `obj`."""
    kind, is_installed = type(obj), bool(INSTALLED.installations)
    return is_installed and issubclass(kind, BaseException) and not is_engines_own(kind)


def _takes_tracebacks(pickler: object) -> bool:
    """Whether our ``reducer_override`` takes them. ``copyreg`` may have no entry of ours."""
    return bool(INSTALLED.installations) and not PicklerTraits(pickler).has_own_entry(TracebackType)


def _asks_about(obj: Any, traits: PicklerTraits) -> bool:
    """Whether a pickler with these traits will have us write this exception or traceback."""
    reducer = traits.table.get(type(obj))
    if type(obj) is TracebackType:
        return reducer is _reduce_traceback and INSTALLED.options.plain_pickle
    if reducer is not None:
        return reducer is reduce_exception and is_ours(obj)
    return issubclass(type(obj), Synthetic) or (traits.asks_us and _is_any_failure(obj))


# WHAT WE ANSWER


def reduce_exception(exc: BaseException) -> Any:
    caller = current_frame().f_back
    if picklers.has_looked_up(caller, reduce_exception) and not is_restricted(exc):
        return _bare_reduction(exc)
    return _reduce(exc, caller, None) if is_ours(exc, caller) else _left_alone(exc, caller)


def _reduce_singleton(exc: BaseException) -> Any:
    """A singleton is its own copy, so nothing about the instance says that it is ours."""
    return _reduce(exc, current_frame().f_back, None)


def reduce_synthetic(exc: BaseException) -> Any:
    return _reduce(exc, None, None)


def _reduce_traceback(tb: TracebackType) -> Any:
    caller = current_frame().f_back
    # Where tblib has no reducer, plain pickle would raise, so nobody's bytes can change.
    if reducers.displaced_reducer(TracebackType) is None or is_ours(holder_of(tb), caller):
        return _reduce_lone_traceback(tb, caller)
    return _bare_traceback(tb)


def _reduce_lone_traceback(tb: TracebackType, caller: FrameType | None) -> Any:
    if (treatment := treatment_for(caller)) == "bare" or UNHOOKED.get():
        return _bare_traceback(tb)
    holder = holder_of(tb)
    return steps.reduce_lone_traceback(route_for(holder, treatment), holder)


def _bare_traceback(tb: TracebackType) -> Any:
    displaced = reducers.displaced_reducer(TracebackType)
    return tb.__reduce_ex__(4) if displaced is None else displaced(tb)


def _reduce(exc: BaseException, caller: FrameType | None, traits: PicklerTraits | None) -> Any:
    try:
        treatment = treatment_for(caller)
        if treatment != "bare" and (not UNHOOKED.get() or issubclass(type(exc), Synthetic)):
            return _reduce_whole(exc, caller, traits, treatment)
    except Exception as fault:  # Even MemoryError: the pickler may yet manage by itself.
        if must_withhold(fault, exc):
            return steps.reduce_withheld(exc)
    return _left_alone(exc, caller)


def _reduce_whole(
    exc: BaseException,
    caller: FrameType | None,
    traits: PicklerTraits | None,
    treatment: str | None,
) -> Any:
    token = _current_token()
    # An exception inside another goes as that one does.
    is_inside = token is not None and token.scope.nesting > 0
    route = token.scope.graph.gate.route if token and is_inside else route_for(exc, treatment)
    gate = Gate(route, exc, None, None, None if token is None else token.scope.searched)
    rules, is_message = gate.rules, treatment == "message"
    # No value may then reach the calling pickler by itself, out of the policy's sight.
    if is_message or gate.policies or rules.redact is not None or rules.max_bytes is not None:
        traits = (traits or picklers.traits_of_caller()).for_sealing(exc)
        return parcel_of(outgoing(gate, traits), Wrapping(traits))[0]
    if _is_untouched(exc):
        is_planned = token is not None and token.scope.is_concerned_with(exc)
        is_unasked = route is UNASKED_PICKLE and not rules.restricts
        if not is_planned and (is_unasked or _travels_as_data(gate, traits)):
            return _with_true_protocol(exc) or own_reduction(exc)
    if token is None or token.scope.graph.gate.rules != rules:
        # A Python class may go by value, so we will need the pickler. It is quicker to find now.
        if traits is None and not layout_of(type(exc)).static:
            traits = picklers.traits_of_caller(caller)
        return _reduce_in_new_scope(gate, traits)
    # The scope may be another pickler's: a reducer can start a dump of its own, and an earlier
    # pickler may still be alive. So we show the token to this pickler before we decide. The one
    # whose scope it is has the token in its memo, and does not ask it again. Any other does, which
    # raises the token's count.
    decide = Later(_reduce_in_scope, gate, traits, token, token.times_pickled)
    return operator.getitem, ((token, decide), 1)


def _reduce_in_scope(gate: Gate, traits: Any, token: "_Token", times_pickled: int) -> Any:
    exc = gate.root
    if token.times_pickled == times_pickled:
        return _or_withheld(exc, token.scope.reduce_root, exc)
    try:
        return _reduce_in_new_scope(gate, traits)
    except Exception as fault:
        return steps.reduce_withheld(exc) if must_withhold(fault, exc) else _bare_reduction(exc)


def _reduce_in_new_scope(gate: Gate, traits: PicklerTraits | None) -> Any:
    token = _Token(Scope(gate, traits))
    return token.scope.reduce_root(gate.root)


def _or_withheld(exc: BaseException, reduce: Callable[[Any], Reduction], arg: object) -> Reduction:
    """``reduce(arg)``, which is a step for `exc`. Only without a policy does a fault pass."""
    try:
        return reduce(arg)
    except Exception as fault:
        if not must_withhold(fault, exc):
            raise
    return steps.reduce_withheld(exc)


# WHAT A PICKLER GOT WITHOUT US


def _left_alone(exc: BaseException, caller: FrameType | None) -> Any:
    if treatment_for(caller) == "bare" or reducers.displaced_reducer(type(exc)):
        return _bare_reduction(exc)
    return _with_true_protocol(exc) or _bare_reduction(exc)


def _bare_reduction(exc: BaseException) -> Any:
    reduction = (reducers.displaced_reducer(type(exc)) or own_reduction)(exc)
    if type(reduction) is tuple and len(reduction) == 3 and isinstance(reduction[2], Marked):
        return (*reduction[:2], dict(reduction[2])) if reduction[2] else reduction[:2]
    return reduction


class _OwnReduction:
    """Pickles as its exception's ``__reduce_ex__`` says, for the protocol that is in use."""

    def __init__(self, exc: BaseException) -> None:
        self.exc = exc

    def __reduce_ex__(self, protocol: Any) -> Any:
        reduction = self.exc.__reduce_ex__(protocol)
        # Pickle follows a name, or a call of ``__newobj__``, only for the object that gave it.
        if isinstance(reduction, str):
            return pkgutil.resolve_name, (f"{self.exc.__module__}:{reduction}",)
        func, *rest = reduction
        is_new = getattr(func, "__name__", "") in ("__newobj__", "__newobj_ex__")
        return functools.partial(func) if is_new else func, *rest


# By id() of the exception. A pickler that meets it again, through a cycle, must get the same one.
_own_reductions: weakref.WeakValueDictionary[int, _OwnReduction] = weakref.WeakValueDictionary()


def _with_true_protocol(exc: BaseException) -> Reduction | None:
    """None unless the class asks which protocol is in use, which ``copyreg`` does not tell us."""
    cls = type(exc)
    asks = type(cls.__reduce_ex__) is FunctionType and not issubclass(cls, Synthetic)
    if not asks or reducers.library_reducer(cls) is not None:
        return None
    return same_as(_own_reductions.setdefault(id(exc), _OwnReduction(exc)))


def _is_untouched(exc: BaseException) -> bool:
    """Never raised, never chained, and not built by us."""
    is_new = traceback_of(exc) is None and cause_of(exc) is None and context_of(exc) is None
    return is_new and not suppresses(exc) and metadata_of(exc) is NO_METADATA


class _SmallTrial:
    """Raises for a value that is large or will not pickle. Collects the exceptions inside it."""

    def __init__(self, traits: PicklerTraits, found: list[BaseException]) -> None:
        self.traits, self.found = traits, found
        self.objects = self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > MAX_BYTES:
            raise OverflowError("this is too large to leave to plain pickle")

    def reduce(self, obj: Any) -> Any:
        self.objects += 1
        if self.objects > MAX_OBJECTS or type(obj) is TracebackType:
            raise OverflowError("this is too much to leave to plain pickle")
        if issubclass(type(obj), BaseException):
            self.found.append(obj)
            return tuple, ()
        return self.traits.reduce_in_trial(obj)


def _travels_as_data(gate: Gate, traits: PicklerTraits | None) -> bool:
    """Whether plain pickle gives just what the gate lets out for its root.

    An exception that was never raised is mere data. People hash and compare such pickles, so their
    bytes must not change where nothing would be gained.
    """
    with ignore_errors():  # Whatever goes wrong in the trial, a step of ours copes with.
        return _passes_as_data(gate, traits)
    return False


def _passes_as_data(gate: Gate, traits: PicklerTraits | None) -> bool:
    found = [gate.root]
    for exc in found:
        if len(found) > MAX_EXCEPTIONS or not _is_untouched(exc):
            return False
        cls, record = type(exc), gate.read(exc)
        values = [*record.values(), *(record.state or ())]
        if not layout_of(cls).static and not is_importable(cls, cls.__module__, cls.__qualname__):
            values.append(cls)  # It passes only if the pickler sends it by value.
        if not is_plain(values.copy()) and (traits := traits or picklers.traits_of_caller()).known:
            trial = _SmallTrial(traits, found)
            traits.trial_pickler(trial.reduce, trial).dump(values)
        if not pickles_faithfully(record) or record.subject is not None:
            return False
        found += members_of(exc)
    return True


# ONE DUMP


class _Tokens(threading.local):
    def __init__(self) -> None:
        self.stack: list[weakref.ref[_Token]] = []


_tokens = _Tokens()


class _Token(Loader):
    """The loader of a scope's steps, and what ties the scope's life to one dump.

    Nothing tells a reducer when a dump ends. But a pickler keeps each object that it has written
    in its memo, and lets go of them when it is done. We hold the token only weakly, so its
    finaliser runs at that moment.
    """

    times_pickled = 0

    def __init__(self, scope: "Scope") -> None:
        self.scope = scope
        scope.token = weakref.ref(self)
        _tokens.stack.append(scope.token)

    def __reduce_ex__(self, protocol: object) -> Reduction:
        self.times_pickled += 1
        return Loader.__reduce_ex__(self, protocol)

    def __del__(self) -> None:
        self.scope.close()


class _WeakLoader(Loader):
    """Loads as the token, and does not keep that alive."""

    def __init__(self, token: "weakref.ref[_Token]") -> None:
        self.token = token

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return same_as(self.token())


def _current_token() -> _Token | None:
    """The token of this thread's newest scope that a pickler still holds."""
    stack = _tokens.stack
    while stack:
        if (token := stack[-1]()) is not None:
            return token
        stack.pop()
    return None


class Scope(Writer):
    """What we remember during someone else's dump: which exceptions it has, and each verdict."""

    token: "weakref.ref[_Token]"
    is_portable = True
    _annex: "_Annex | None" = None
    _weak_loader: _WeakLoader | None = None
    # How many records `_adopt_held` has been through.
    _looked_into = 0

    def __init__(self, gate: Gate, traits: PicklerTraits | None) -> None:
        Writer.__init__(self, Outgoing(gate), {})
        self._traits = gate.reducers.pickler = traits
        # The objects that lead to no entrypoint's policy, by id().
        self.searched: dict[int, Any] = {}
        # The causes that we have shown to the pickler, by index, and whether it gave them back.
        self._offered: dict[int, bool] = {}

    def traits(self) -> PicklerTraits:
        """Finding the pickler is slow, and most failures are written without."""
        if self._traits is None:
            self._traits = self.graph.gate.reducers.pickler = picklers.traits_of_caller()
        return self._traits

    def step(self, row: Row, programs: Programs) -> Reduction:
        return steps.portable(row, programs, self.token())

    def kept_step(self, row: Row, programs: Programs) -> Reduction:
        """A step that we keep must not hold the token, or that would outlive the dump."""
        self._weak_loader = self._weak_loader or _WeakLoader(self.token)
        return steps.portable(row, programs, self._weak_loader)

    def new_handle(self, index: int) -> object:
        exc = self.graph.found[index]
        return exc if self._must_offer(exc) else super().new_handle(index)

    def later(self, index: int, reduce: Any) -> Later:
        if self.graph.gate.rules.restricts:
            return Later(_or_withheld, self.graph.found[index], reduce, index)
        return Later(reduce, index)

    def stand_for(self, obj: Any) -> object:
        if _asks_about(obj, self.traits()):
            return obj
        if type(obj) is TracebackType:
            return Call(steps.reduce_traceback(self.graph.gate, obj, self.step))
        return Later(lambda: same_as(self.handle(self.graph.adopt(obj))))

    def is_concerned_with(self, exc: BaseException) -> bool:
        return self.nesting > 0 or id(exc) in self.graph.index

    def reduce_root(self, exc: BaseException) -> Reduction:
        """The answer to the pickler, for any exception that it has met."""
        graph = self.graph
        if self.nesting:  # It is inside another, whose `_finish` will see to its chain.
            index = graph.adopt(exc)
            return (
                self._take_back(exc, index) if index in self._offered else self.reduce(exc, index)
            )
        if cause_of(exc) is not None or context_of(exc) is not None or members_of(exc):
            self.traits()  # The pickler has not seen those, and may have reducers for them.
        known, index = len(graph.records), graph.add_root(exc)
        record = graph.records[index]
        # Mere data, whose pickle people hash, must not have our pid in it.
        if record.frames is None and _is_untouched(exc):
            for each in graph.records[known:]:
                each.origin = None if _is_untouched(each.source) else each.origin
        is_linked = record.suppress or record.cause is not None or record.context is not None
        is_alone = not (is_linked or record.members or self.prepare(index).holds_exceptions)
        if is_alone or index in self.visits:
            return self.reduce(exc, index)
        self.nesting = 1
        # Loads as the exception, but the pickler writes its chain before it moves on.
        return operator.getitem, ((self.token(), self.handle(index), Later(self._finish)), 1)

    def _must_offer(self, exc: BaseException) -> bool:
        """Whether only the pickler itself can say what it does with `exc`."""
        traits = self._traits or PLAIN
        return traits.writes_itself(exc) if traits.known else _asks_about(exc, traits)

    def _offer(self, indexes: list[int]) -> Reduction:
        """Show these causes to the pickler, so that its own reducers have their say.

        Whatever it writes for one goes into the table. If it has no reducer, it asks us.
        """
        self._offered.update(dict.fromkeys(indexes, False))
        puts = (Call((operator.setitem, (self.table, i, self.handle(i)))) for i in indexes)
        return operator.getitem, ((*puts, Later(self._finish)), -1)

    def _take_back(self, exc: BaseException, index: int) -> Reduction:
        """The pickler has no reducer for this cause. Its values still belong in the annex."""
        self._offered[index], record = True, self.graph.records[index]
        if record.singleton or has_plain_values(record):
            return self.reduce(exc, index)
        return self.reference(index, Prepared(record, is_plain=False), with_recipe=False)

    def _finish(self) -> Reduction:
        """Runs when the pickler has written all that it would have written without us."""
        try:
            return self._write_the_rest()
        except Exception as fault:
            if not must_withhold(fault, self.graph.gate.root):
                raise
        self.covered, self.nesting = len(self.graph.order), 0
        return tuple, ()

    def _write_the_rest(self) -> Reduction:
        if self.postponed:
            return operator.getitem, ((Later(self.drain), Later(self._finish)), 1)
        graph, start, annex = self.graph, self.covered, None
        if self._traits is not None and not self._traits.known:
            self._adopt_held()
        for index, was_given_back in self._offered.items():
            if not was_given_back:
                self.visits.setdefault(index, 1)  # The pickler has written it in its own way.
        unsent = [index for index in graph.order[start:] if index not in self.visits]
        new = [i for i in unsent if i not in self._offered and self._must_offer(graph.found[i])]
        if new:
            return self._offer(new)
        self._offered.clear()
        rows = steps.plain_rows(graph, unsent, self.table, self.sends_class_whole)
        if len(rows) < len(unsent):
            # If it fails, we are out of memory, and send only what plain pickle would.
            rows, annex = {}, or_else(None, with_distrust, self._write_annex)
        self.covered, self.nesting = len(graph.order), 0
        links = steps.links_of(graph, graph.order[start:])
        row = fmt.ChainRow(self.table, tuple(rows.values()), links, annex)
        return self.step((fmt.CHAIN, *row, None), fallback.GIVE_LAST_ITEM)

    def _adopt_held(self) -> None:
        """Find the exceptions inside the causes' values, so that they are offered too."""
        graph = self.graph

        def adopt(obj: Any) -> object:
            if type(obj) is not TracebackType:
                graph.adopt(obj)
            return obj

        finder = Salvage(PLAIN, steps.direct, adopt)
        finder.takes_reprs = False
        while self._looked_into < len(graph.records):
            record = graph.records[self._looked_into]
            if self._looked_into not in self.visits and not has_plain_values(record):
                finder.carry((record.values(), record.recipe and record.recipe[1], record.state))
            self._looked_into += 1
        finder.close()

    def _write_annex(self, distrust: str | None) -> Row:
        annex, self._annex = self._annex or _Annex(self), None
        annex.distrust = distrust or annex.distrust
        try:
            written = annex.write()
        except BaseException:
            annex.close()  # Its memo now lists objects that the receiver will never get.
            raise
        self._annex = annex
        return written

    def close(self) -> None:
        if self._annex is not None:
            self._annex.close()
        self._annex = None
        Writer.close(self)


class _Annex(InnerPickler):
    """Inner pickles for the causes that hold more than plain data.

    Without us those values would not be in the pickle, so one that fails to load must not take the
    rest with it. What the outer pickler has been given is passed by reference, to keep identity.
    """

    def __init__(self, scope: Scope) -> None:
        self._scope, self._file = scope, io.BytesIO()
        traits = scope.traits() if scope.traits().known else PLAIN
        super().__init__(scope.graph, scope.table, traits, self._file, scope.visits, self._refer)
        self._memo: Table = {}
        # The id() of each object that the outer pickle has, and those that this annex refers to.
        self._shared = {id(scope.table)}
        self._outside: list[object] = []
        self._start = self._stacks_seen = 0

    def is_in_table(self, index: int) -> bool:
        return index < self._start or index in self.sent

    def _refer(self, obj: object) -> int | None:
        """The pickler's ``persistent_id``: a number for what is to be written outside."""
        salvage, persistent_id = self._scope.values().salvage, self.traits().persistent_id
        if type(obj) is bytes:  # Source lines travel once, in the outer pickle.
            self._stacks_seen, parts = self.graph.packer.parts_since(self._stacks_seen)
            self._shared.update(map(id, parts))
        is_shared = id(obj) in self._shared or (
            salvage and salvage.is_whole(obj) and not issubclass(type(obj), BaseException)
        )
        if is_shared or (persistent_id is not None and persistent_id(obj) is not None):
            self._outside.append(obj)
            return len(self._outside) - 1
        return None

    def write(self) -> Row:
        """An `Annex` with the records that the scope has found since its last round."""
        for index in range(self._start, len(self.graph.records)):
            if index in self.sent:
                values = self._scope.prepare(index).record.values()
                self._shared.update(id(value) for value in values if type(value) not in ATOMS)
        self._start = self.covered = self._scope.covered
        self._outside, pickles = [], 0
        self._file.seek(0)
        self._file.truncate()
        while self.has_more():
            self.pickler.dump(self.next_round()[0])
            pickles += 1
        return tuple(fmt.Annex(self._memo, tuple(self._outside), self._file.getvalue(), pickles))
