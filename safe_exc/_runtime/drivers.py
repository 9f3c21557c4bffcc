"""Take a driver's switch and policy to workers that it did not start, in each task's pickle."""

import dataclasses
import io
import pickle
from collections.abc import Callable

from .._installed import INSTALLED
from .._policy.policy import merged
from .._policy.redaction import WITHHELD
from .._util.attempt import Caught, attempt, warn
from .._util.lock import LOCK
from .children import options_in, with_options
from .install import FROM_DRIVER, activate


def pickle_for_workers(dumps: Callable[[object], bytes]) -> tuple[bytes, bytes]:
    """The arguments for `install_from_driver`, which give a worker the installed policy."""
    with LOCK:
        policy, options, changed_at = INSTALLED.policy, INSTALLED.options, INSTALLED.policy_time
    withholding = dumps(policy and dataclasses.replace(policy, redact=WITHHELD.format))
    pickled = attempt(dumps, policy)
    if isinstance(pickled, Caught):
        warn(f"safe_exc's workers withhold all text, since redact won't pickle ({pickled.reason})")
        pickled = withholding
    # An earlier release stops reading at the end of the pickle, so the time can go after it.
    return with_options(pickled, options), withholding + b"%d" % changed_at


def install_from_driver(policy: bytes, withholding: bytes) -> None:
    """Run by a task's pickle in a worker. Only its ``redact`` can keep `policy` from loading."""
    loaded, options, problem = attempt(pickle.loads, policy), options_in(policy), None
    if isinstance(loaded, Caught):
        problem = f"redact does not load here ({loaded.reason})"
        warn(f"safe_exc withholds all text, since {problem}")
        loaded = pickle.loads(withholding)
    pickle.load(file := io.BytesIO(withholding))
    sent_at = int(file.read() or INSTALLED.drivers_time)  # An earlier release sends no time.
    with LOCK:
        # An older time is that of a task that was waiting. It must not undo a newer policy.
        if sent_at < INSTALLED.drivers_time:
            loaded = merged(loaded, INSTALLED.installations.get(FROM_DRIVER))
            options = INSTALLED.options_of.get(FROM_DRIVER, options)
        before = INSTALLED.policy_time
        activate(FROM_DRIVER, options, loaded, problem)
        INSTALLED.policy_time = max(before, sent_at)
        INSTALLED.drivers_time = max(INSTALLED.drivers_time, sent_at)
