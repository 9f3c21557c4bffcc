"""Read a journal: what its worker was doing, and how it ended."""

import signal
from typing import Any

from .._traceback import dump
from .._util.cpython import IS_WINDOWS
from . import journal
from .facts import STRICTEST, UNKNOWN_KILLS, oom_kills
from .journal import NUMBER, Journal

# The exit code that Microsoft's C library gives for every signal.
_ENDED_BY_A_SIGNAL = 3


class Story:
    """All that is known about one worker. With no journal, that is its pid and its status."""

    def __init__(self, pid: int, status: int | None = None, phase: int = 0) -> None:
        self.pid, self.phase = pid, phase
        # As ``multiprocessing`` has it: negative for a signal. None if unknown, or still to come.
        self.status = status
        # None for this machine.
        self.host: str | None = None
        # The functions that it was running, and the engine's keys for those tasks.
        self.tasks: tuple[str, ...] = ()
        self.keys: tuple[str, ...] = ()
        self.thread = dump.Thread([])
        # When it wrote those frames, or 0.
        self.crashed_at = 0
        # What an engine's hook has noted.
        self.state = 0
        self.progress: bytes | None = None
        # What `Recorder.write_facts` wrote.
        self.facts: dict[str, Any] = {}
        # Whether a crash has written over those.
        self.is_overwritten = False
        # The exception that ended it: a line of JSON, and then a pickle.
        self.raised: bytes | None = None
        # When the task began: the count of kills for memory, and where a dump would start.
        self.kills, self.position = UNKNOWN_KILLS, 0
        # Whether the kernel has killed some process for memory since then.
        self.memory_ran_out = False

    @property
    def labels(self) -> dict[str, Any]:
        return dict(self.facts.get("labels", {}))

    def add_the_end(self, status: int | None, text: bytes) -> None:
        """Add how it ended. `text` is what ``faulthandler`` has written since the task began."""
        noted, crash = self.status, dump.status_in(text)
        if IS_WINDOWS and status == _ENDED_BY_A_SIGNAL and crash < 0:
            status = crash
        # A handler may have turned the signal into an exit.
        was_handled = noted is not None and noted < 0 and (status is None or status >= 0)
        if not was_handled:
            self.status = status if status is not None else crash or noted
        if was_handled or (crash and self.status in (crash, *dump.fatal_statuses())):
            self.thread = dump.running_thread(text)
        if not IS_WINDOWS and self.status in (None, -signal.SIGKILL):
            self.memory_ran_out = UNKNOWN_KILLS != self.kills < oom_kills()


def story_in(file: Journal, pid: int) -> Story:
    """Return what the worker has noted so far. The status is the one that it expects, if any."""
    import json  # Slow to import, and only a parent needs it.

    head = file.read(0, journal.HEAD)
    story = Story(pid, phase=head[journal.PHASE])
    if not story.phase:
        return story
    facts = journal.get(head, journal.FACTS)
    story.is_overwritten = facts is None
    story.facts = {"limits": [STRICTEST]} if facts is None else json.loads(facts)
    story.state, story.progress = head[journal.STATE], journal.get(head, journal.PROGRESS)
    (story.kills,) = NUMBER.unpack_from(head, journal.KILLS)
    (story.position,) = NUMBER.unpack_from(head, journal.POSITION)
    slots = filter(None, (journal.get(head, slot) for slot in journal.SLOTS if head[slot.start]))
    tasks = [slot.decode(errors="ignore").split("\n") for slot in slots]
    story.keys = tuple(key for key, *_ in tasks)
    story.tasks = tuple(dict.fromkeys(name for _, *names in tasks for name in names))
    if (ending := journal.get(head, journal.ENDING)) is not None:
        story.status = int(ending)
    if (span := journal.get(head, journal.RAISED)) is not None:
        story.raised = file.read(*map(int, span.split()))
    return story
