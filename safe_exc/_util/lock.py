"""The one lock around changes to what threads share."""

import os
import threading

from .cpython import reset_lock

LOCK = threading.RLock()

if hasattr(os, "register_at_fork"):
    # The thread that held the lock does not exist in the child. We look the lock up only then,
    # since eventlet replaces it, and complains if anything still holds the old one.
    os.register_at_fork(after_in_child=lambda: reset_lock(LOCK))
