"""The one object that holds what safe_exc has put in place in this process.

It only holds. `_switch/install` changes the installations, `_hooks/registry` the hooks,
`_model/copyreg_entries` the reducers, and `_integrations` what is known about libraries. Every
layer reads it, so it lies beneath them, and says ``Any`` for their types. Hold `LOCK` for a change
that takes more than one step.
"""

import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

# What a module gets when it pickles an exception, if not the usual:
#   "bare"     what it got without us, since it pickles in order to copy or to hash
#   "channel"  an engine's defaults, since its pickle goes straight to another process
#   "message"  the same as a parcel, since the exception is all that its pickle holds
#   "relay"    what its own caller gets, since it only stands between that and us
Treatment = Literal["bare", "channel", "message", "relay"]


class Options(NamedTuple):
    """What an installation asks for, beside its policy and the engines' hooks."""

    plain_pickle: bool = False
    crashes: bool = False
    # Libraries to leave unhooked, by their names in ``status()``.
    excluded: frozenset[str] = frozenset()
    # Where failures are logged: "stderr", or a folder's full path.
    logs: frozenset[str] = frozenset()


def all_of(options: Iterable[Options]) -> Options:
    """What any of them asks for."""
    total = Options()
    for each in options:
        total = Options._make(map(operator.or_, total, each))
    return total


class Entry:
    """Our entry in ``copyreg`` for one class."""

    ours: Any = None
    # The reducer to put back when ours is released. It may be tblib's, which serves every class.
    displaced: Callable[[Any], Any] | None = None
    # The last displaced one that was written for this very class. We still obey that.
    from_library: Callable[[Any], Any] | None = None
    # Whether the installations need it. Otherwise it is only a lasting one.
    is_for_installation = False


class Installed:
    def __init__(self) -> None:
        # POLICIES. Each installation in force, oldest first, with its policy or None. We are
        # "installed" for as long as there is one. A key that is text says what made it.
        self.installations: dict[object, Any] = {}
        # Their policies, merged.
        self.policy: Any = None
        # The options of each, and what those add up to.
        self.options_of: dict[object, Options] = {}
        self.options = Options()
        # While the environment's policy names something that is not imported: call this first.
        self.complete_policy: Callable[[], None] | None = None
        # By installation: why it withholds all text, in place of the policy that it was given.
        self.problems: dict[object, str] = {}
        # When that or the options last changed, and when the driver's did, in nanoseconds, or 0.
        self.policy_time = self.drivers_time = 0
        # Whether an entrypoint's installation has put all of its hooks in place.
        self.is_complete = False
        # The policies of single failures and calls, each held by a `PolicyTag`. While there is
        # none, no message needs to be searched for one.
        self.policy_tags: set[weakref.ref[Any]] = set()

        # THE PARENT PROCESS. What it last sent, and whether that came with the task being loaded.
        self.parents_message: bytes | None = None
        self.task_has_switch = False
        # Each policy that it merged into the one that it sent, without its ``redact``.
        self.parents_policies: list[Any] = []

        # THE VARIABLES, as we read them, and each mistake in them that is not about the policy.
        self.variables: dict[str, str] = {}
        self.mistakes: list[str] = []

        # CRASHES. A worker's `Recorder`.
        self.recorder: Any = None
        # By id() of its handler: what an entrypoint's policy keeps back, as text and
        # as data, and the name of its function.
        self.entrypoints: dict[int, tuple[str, Any, str | None]] = {}
        # Modules that enable ``faulthandler``, and have it write to standard error.
        self.faulthandler_on_stderr: set[str] = set()

        # REDUCERS, by class.
        self.entries: dict[type, Entry] = {}
        # The classes whose entries serve our own copies, and so outlast every installation.
        self.lasting: dict[type, None] = {}

        # HOOKS, by the name of the module that they patch, or by a pattern for it.
        self.hooks: dict[str, list[Any]] = {}
        self.patterns: list[str] = []
        # Whether the hooks for the caller's side stay in place even with no installation.
        self.is_listening = False
        # Whether some failure has got a ``<worker>`` frame. It may print after ``uninstall()``.
        self.has_worker_frames = False
        # By module and hook: its `Patch`, or the `Caught` error. And those that have warned.
        self.outcomes: dict[tuple[str, Any], Any] = {}
        self.warned: set[tuple[str, Any]] = set()

        # CALLERS AND PICKLERS. By the name of the module that pickles.
        self.callers: dict[object, Treatment] = {"copy": "bare", "pickle": "relay"}
        # By id() of its code: a function that tries plain pickle, and the class that it tries next.
        self.second_tries: dict[int, type] = {}
        # Packages whose picklers are written in Python, and are safe to construct.
        self.python_picklers: set[str] = set()
        # Packages whose reducer serves every class, and so says nothing about any one of them.
        self.generic_reducers = {"safe_exc"}
        # Reducers, by module and name, that duplicate a descriptor for the receiver to close.
        self.sharing_reducers: set[tuple[str, str]] = set()

        # LIBRARIES. Packages and modules whose exceptions are transport or control flow.
        self.engines: set[str] = set()
        # By package and class name: the attributes that lead from a task object to the user's code.
        self.task_bodies: dict[tuple[str, str], tuple[str, ...]] = {}
        # By package: a function that names the attributes of an exception which its library hides.
        self.hiding: dict[str, Callable[[Any], Iterable[str]]] = {}
        # By library: a function that says how the program has told it to choose locals, if it has.
        self.choosers: dict[str, Callable[[], Any]] = {}
        # By package: the function with which it prints a failure and its chain.
        self.printers: dict[str, str] = {}
        # By the name that a pickle of format 1 holds: what to do as an engine's failure arrives.
        self.deliveries: dict[str, Callable[..., object]] = {}


INSTALLED = Installed()


def complete_policy() -> None:
    """Import what ``SAFE_EXC_POLICY`` names, if that is still to do. Do not hold `LOCK`."""
    if (complete := INSTALLED.complete_policy) is not None:
        complete()
