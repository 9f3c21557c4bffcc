"""Take the switch and its policy into other processes.

A forked child has a copy of everything. Any other worker is sent its work as a pickle. We add a
step to that pickle, which installs us as it loads. If the step cannot run, the work still loads,
and a policy that is lost in that way gives a warning.
"""

import dataclasses
import importlib
import io
import operator
import pickle
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from .._crashes.journal import received
from .._crashes.worker import start_recording
from .._installed import INSTALLED, Options, all_of, complete_policy
from .._pickle.steps import Call, CallableCall, first_loadable
from .._policy.policy import Policy, merged, merged_in_order, without_redact
from .._policy.redaction import WITHHELD
from .._util.attempt import Caught, attempt, warn
from .._util.lock import LOCK
from .environment import follow_variables
from .install import FOR_LIFE, FROM_DRIVER, FROM_ENVIRONMENT, FROM_PARENT, activate, deactivate

Dumps = Callable[[object], bytes]

# A message is the pickle of a policy, then this, and then the pickle of the options.
_OPTIONS = b"\0safe_exc options\0"
_NO_POLICY = (
    "a safe_exc policy was sent with this work, and is not in force: "
    "this process lacks safe_exc, or has a release that cannot read it"
)


def with_options(data: bytes, options: Options) -> bytes:
    return data + _OPTIONS + pickle.dumps(options._asdict(), 4)


def options_in(data: bytes) -> Options:
    """Return what `with_options` added. With none, the policy covers all that it can."""
    _, marker, rest = data.rpartition(_OPTIONS)
    given: Any = pickle.loads(rest) if marker else {"plain_pickle": True}
    return Options(**{name: given[name] for name in Options._fields if name in given})


def or_warn(step: object, default: object) -> Call:
    """Loads as `step`, which brings a policy. Where that fails, it warns and loads as `default`."""
    # Printed, since a filter could turn ``warnings.warn`` into an error that is then swallowed.
    show = CallableCall((pkgutil.resolve_name, ("traceback:print_exception",)))
    warning = Call((show, (Call((RuntimeWarning, (_NO_POLICY,))),)))
    return first_loadable(step, Call((operator.getitem, ((warning, default), 1))))


def _withhold_all(source: str, error: Caught) -> None:
    """Fail closed on a message that we cannot read, as one from another release may be."""
    problem = f"the policy from {source} does not load here ({error.reason})"
    warn(f"safe_exc withholds all text, since {problem}")
    activate(source, Options(plain_pickle=True), Policy(redact=WITHHELD.format), problem)


def with_switch(
    work: object, by_value: Dumps = pickle.dumps, *, only_with: str | None = None
) -> object:
    """Return an object that loads as `work`, and installs safe_exc with this process's policy.

    It only loads as `work` in a process that lacks safe_exc, or the environment variable that
    `only_with` names. `by_value` pickles a ``redact`` function that a worker cannot import.
    """
    complete_policy()
    if (step := _step(by_value, leave_out=(FOR_LIFE,))) is None:
        return work
    if only_with is None:
        return _then(work, step)
    # Not ``os.environ`` itself, which would pickle as its values here.
    environ = Call((pkgutil.resolve_name, ("os:environ",)))
    return _then(work, (Call((operator.getitem, (environ, only_with))), step))


def for_child(work: object, by_value: Dumps, *, is_task: bool = False) -> object:
    """Do what `with_switch` does, for a process that this one starts.

    That gets our variables as they were, since the program may have cleared its environment.
    """
    if FROM_ENVIRONMENT in INSTALLED.installations:
        work = _then(work, Call((follow_variables, (INSTALLED.variables,))))
    step = _step(by_value, leave_out=(FROM_ENVIRONMENT, FOR_LIFE), is_task=is_task)
    if step is not None and is_task:  # First, so that its policy covers a failure to load `work`.
        return Call((operator.getitem, ((first_loadable(step, None), work), 1)))
    return work if step is None else _then(work, step)


def work_in(obj: Any) -> Any:
    """Return the work inside what `with_switch` or `for_child` has made, or else `obj`."""
    while type(obj) is Call and obj.reduction[0] is operator.getitem:
        obj = operator.getitem(*obj.reduction[1])
    return obj


def _then(work: object, step: object) -> object:
    """Loads as `work`, and then runs `step`, which so finds the classes of the work's module."""
    return Call((operator.getitem, ((work, first_loadable(step, None)), 0)))


def _step(by_value: Dumps, leave_out: tuple[object, ...], is_task: bool = False) -> Call | None:
    """Return the call of `follow_parent` for the installations that are not in `leave_out`."""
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
    step = Call((follow_parent, (with_options(message, options), is_task)))
    return step if policy is None else or_warn(step, None)


def _pickles_of(policy: Policy, by_value: Dumps) -> list[bytes]:
    """Return ways to load the policy's ``redact``, the best first."""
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
    if isinstance(loaded := attempt(pickle.loads, message), Caught):
        _withhold_all(FROM_PARENT, loaded)
        return
    policy, redacts, parts = loaded
    redact, problem = (None, None) if redacts is None else _first_that_loads(redacts)
    if problem is not None and redacts:  # With none at all, the parent has warned.
        warn(f"safe_exc withholds all text, since {problem}")
    with LOCK:
        INSTALLED.parents_policies = parts
        policy = policy and dataclasses.replace(policy, redact=redact)
        activate(FROM_PARENT, options_in(message), policy, problem)
        INSTALLED.parents_message = message


def _first_that_loads(redacts: list[bytes]) -> tuple[Any, str | None]:
    """Return the function, or one that withholds all text and the reason for that."""
    problem = "the parent's redact won't pickle"
    for pickled in redacts:
        loaded = attempt(pickle.loads, pickled)
        if not isinstance(loaded, Caught):
            return loaded, None
        problem = f"the parent's redact does not load here ({loaded.reason})"
    return WITHHELD.format, problem


def task_loaded() -> None:
    """Uninstall if this task lacks the switch, in a worker whose every task would bring it."""
    has_switch, INSTALLED.task_has_switch = INSTALLED.task_has_switch, False
    if not has_switch and INSTALLED.parents_message is not None:
        with LOCK:
            INSTALLED.parents_message, INSTALLED.parents_policies = None, []
            deactivate(FROM_PARENT)


def with_journal(work: object, path: list[str], journal: object) -> object:
    """Pickles as `work`, and first has a new worker start recording, if we are on its `path`."""
    set_path = Call((setattr, (Call((importlib.import_module, ("sys",))), "path", path)))
    record = Call((first_loadable(keep_journal, id), (journal,)))
    return Call((operator.getitem, ((set_path, record, work), 2)))


def keep_journal(journal: object) -> None:
    """Run by the pickle that `with_journal` made. The policy comes later, with the work."""

    def start() -> None:
        start_recording(received(journal))
        if not INSTALLED.options.crashes:
            activate(FROM_PARENT, Options(crashes=True))

    attempt(start)


# WORKERS THAT THIS PROCESS DID NOT START
#
# Take a driver's switch and policy to workers that it did not start, in each task's pickle.


def step_for_workers(dumps: Callable[[object], bytes]) -> bytes:
    """Return a pickle that gives a worker the installed policy. `dumps` pickles its ``redact``."""
    with LOCK:
        policy, options, changed_at = INSTALLED.policy, INSTALLED.options, INSTALLED.policy_time
    withholding = dumps(policy and dataclasses.replace(policy, redact=WITHHELD.format))
    pickled = attempt(dumps, policy)
    if isinstance(pickled, Caught):
        warn(f"safe_exc's workers withhold all text, since redact won't pickle ({pickled.reason})")
        pickled = withholding
    messages = with_options(pickled, options), withholding + b"%d" % changed_at
    step = Call((install_from_driver, messages))
    return pickle.dumps(step if policy is None else or_warn(step, None), 4)


def install_from_driver(policy: bytes, withholding: bytes) -> None:
    """Run by a task's pickle in a worker.

    `withholding` is the same policy with all text withheld, in case its ``redact`` does not load
    here. After its pickle comes the time at which the driver's policy last changed.
    """
    file = io.BytesIO(withholding)
    if isinstance(fallback := attempt(lambda: (pickle.load(file), int(file.read()))), Caught):
        _withhold_all(FROM_DRIVER, fallback)
        return
    loaded, options, problem = attempt(pickle.loads, policy), options_in(policy), None
    if isinstance(loaded, Caught):
        problem = f"redact does not load here ({loaded.reason})"
        warn(f"safe_exc withholds all text, since {problem}")
        loaded = fallback[0]
    sent_at = fallback[1]
    with LOCK:
        # An older time is that of a task that was waiting. It must not undo a newer policy.
        if sent_at < INSTALLED.drivers_time:
            loaded = merged(loaded, INSTALLED.installations.get(FROM_DRIVER))
            options = INSTALLED.options_of.get(FROM_DRIVER, options)
        before = INSTALLED.policy_time
        activate(FROM_DRIVER, options, loaded, problem)
        INSTALLED.policy_time = max(before, sent_at)
        INSTALLED.drivers_time = max(INSTALLED.drivers_time, sent_at)


for _function in (follow_parent, keep_journal, install_from_driver):
    _function.__module__ = "safe_exc._entrypoint"
