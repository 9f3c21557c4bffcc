"""Take the switch and its policy into the processes that this one starts.

A forked child has a copy of everything. Any other child is a new Python, which is sent its work as
a pickle. We add a step to that pickle, which installs us as it loads.
"""

import dataclasses
import importlib
import operator
import os
import pickle
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from .._crashes import recorder
from .._installed import INSTALLED, Options, all_of, complete_policy
from .._pickle.steps import Call, first_loadable
from .._policy.policy import Policy, merged_in_order, without_redact
from .._policy.redaction import WITHHELD
from .._util.attempt import Caught, attempt, warn
from .._util.lock import LOCK
from .environment import follow_variables
from .install import FOR_LIFE, FROM_ENVIRONMENT, FROM_PARENT, activate, deactivate

Dumps = Callable[[object], bytes]

# It follows the end of a pickle, where an earlier release stops reading.
_OPTIONS = b"\0safe_exc options\0"


def with_options(data: bytes, options: Options) -> bytes:
    return data + _OPTIONS + pickle.dumps(options._asdict(), 4)


def options_in(data: bytes) -> Options:
    """What `with_options` added. With none, the sender means what ``install()`` does."""
    _, marker, rest = data.rpartition(_OPTIONS)
    given: Any = pickle.loads(rest) if marker else {"plain_pickle": True}
    return Options(**{name: given[name] for name in Options._fields if name in given})


def with_switch(
    work: object, by_value: Dumps = pickle.dumps, *, only_with: str | None = None
) -> object:
    """Return an object that loads as `work`, and installs safe_exc with this process's policy.

    It only loads as `work` in a process that lacks safe_exc, or the environment variable that
    `only_with` names. `by_value` pickles a ``redact`` function that a worker cannot import.
    """
    complete_policy()
    if (message := _message(by_value, leave_out=(FOR_LIFE,))) is None:
        return work
    step = Call((follow_parent, (message, False)))
    if only_with is None:
        return _then(work, step)
    # Not ``os.environ`` itself, which would pickle as its values here.
    environ = Call((pkgutil.resolve_name, ("os:environ",)))
    return _then(work, (Call((operator.getitem, (environ, only_with))), step))


def for_child(work: object, by_value: Dumps, *, is_task: bool = False) -> object:
    """`with_switch` for a process that this one starts.

    That gets our variables as they were, since the program may have cleared its environment.
    """
    if FROM_ENVIRONMENT in INSTALLED.installations:
        work = _then(work, Call((follow_variables, (INSTALLED.variables,))))
    message = _message(by_value, leave_out=(FROM_ENVIRONMENT, FOR_LIFE))
    return work if message is None else _then(work, Call((follow_parent, (message, is_task))))


def _then(work: object, step: object) -> object:
    """The work loads first, so the exception classes of its module exist by the time we install."""
    return Call((operator.getitem, ((work, first_loadable(step, None)), 0)))


def _message(by_value: Dumps, leave_out: tuple[object, ...]) -> bytes | None:
    """What `follow_parent` needs. An entrypoint's installation is only about its own task."""
    with LOCK:
        ours = [policy for key, policy in INSTALLED.installations.items() if key not in leave_out]
        options = all_of(v for key, v in INSTALLED.options_of.items() if key not in leave_out)
        earlier = INSTALLED.parents_policies
    if not ours:
        return None
    policy = merged_in_order(ours)
    parts = [*earlier, *(without_redact(each) for each in ours if each is not None)]
    redacts = None if policy is None or policy.redact is None else _pickles_of(policy, by_value)
    message = pickle.dumps((policy and without_redact(policy), redacts, parts), 4)
    return with_options(message, options)


def _pickles_of(policy: Policy, by_value: Dumps) -> list[bytes]:
    """Ways to load the policy's ``redact``, the best first."""
    tries = [attempt(pickle.dumps, policy.redact, 4)]
    # The child may have another ``__main__``, or one that has not run its main block. In a child,
    # that module is called ``__mp_main__``.
    names_main = isinstance(tries[0], bytes) and b"_main__" in tries[0]
    if names_main or isinstance(tries[0], Caught):
        tries.append(attempt(by_value, policy.redact))
    if names_main and not hasattr(sys.modules["__main__"], "__file__"):
        del tries[0]  # A prompt or a notebook, which no child can import.
    pickles = [each for each in tries if isinstance(each, bytes)]
    if not pickles:
        reasons = "; ".join(each.reason for each in tries if isinstance(each, Caught))
        warn(f"safe_exc's workers withhold all text, since redact won't pickle ({reasons})")
    return pickles


def follow_parent(message: bytes, is_task: bool) -> None:
    """Run by the pickle that `with_switch` or `for_child` made."""
    INSTALLED.task_has_switch = is_task
    if message == INSTALLED.parents_message and FROM_PARENT not in INSTALLED.problems:
        return
    policy, redacts, parts = pickle.loads(message)
    redact, problem = (None, None) if redacts is None else _first_that_loads(redacts)
    if problem is not None and redacts:  # With none at all, the parent has warned.
        warn(f"safe_exc withholds all text, since {problem}")
    with LOCK:
        INSTALLED.parents_policies = parts
        policy = policy and dataclasses.replace(policy, redact=redact)
        activate(FROM_PARENT, options_in(message), policy, problem)
        INSTALLED.parents_message = message


def _first_that_loads(redacts: list[bytes]) -> tuple[Any, str | None]:
    """The function, or one that withholds all text and the reason for that."""
    problem = "the parent's redact won't pickle"
    for pickled in redacts:
        loaded = attempt(pickle.loads, pickled)
        if not isinstance(loaded, Caught):
            return loaded, None
        problem = f"the parent's redact does not load here ({loaded.reason})"
    return WITHHELD.format, problem


def task_loaded() -> None:
    """For a worker whose every task brings the switch. With none, its parent has uninstalled."""
    has_switch, INSTALLED.task_has_switch = INSTALLED.task_has_switch, False
    if not has_switch and INSTALLED.parents_message is not None:
        with LOCK:
            INSTALLED.parents_message, INSTALLED.parents_policies = None, []
            deactivate(FROM_PARENT)


def with_journal(work: object, path: list[str], descriptor: object) -> object:
    """Pickles as `work`, and first has a new worker start recording, if we are on its `path`."""
    set_path = Call((setattr, (Call((importlib.import_module, ("sys",))), "path", path)))
    record = Call((first_loadable(keep_journal, id), (descriptor,)))
    return Call((operator.getitem, ((set_path, record, work), 2)))


def keep_journal(descriptor: Any) -> None:
    """Run by the pickle that `with_journal` made. The policy comes later, with the work."""

    def start() -> None:
        file = open(descriptor.detach(), "r+b", buffering=0)  # noqa: SIM115
        os.set_inheritable(file.fileno(), False)
        recorder.start_recording(file)
        if not INSTALLED.options.crashes:
            activate(FROM_PARENT, Options(crashes=True))

    attempt(start)


# The pickles name these functions, perhaps to a child on a later release.
follow_parent.__module__ = keep_journal.__module__ = "safe_exc._entrypoint"
