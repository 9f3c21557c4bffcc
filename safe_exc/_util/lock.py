"""The one lock around changes to what threads share."""

import os
import threading

from .cpython import lock_resetter

LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    # The thread that held the lock does not exist in the child.
    os.register_at_fork(after_in_child=lock_resetter(LOCK))
