"""The one lock around changes to shared state."""

import _thread
import os

LOCK = _thread.RLock()

if hasattr(os, "register_at_fork"):
    # The thread that held it does not exist in the child.
    os.register_at_fork(after_in_child=LOCK._at_fork_reinit)  # type: ignore[attr-defined]
