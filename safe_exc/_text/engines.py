"""How engines print a task's failure: inside an error of their own, and often more than once."""

from .._util.lazy import lazy_pattern
from . import patterns
from .patterns import HEADER
from .printed import Copy, Printed, exception_in

# The own line of an error that only carries a task's failure.
_WRAPPER = lazy_pattern(
    r"[\w.<>]+: Caught \w+ in "  # PyTorch's DataLoader and DataParallel.
    r"|[\w.]{0,200}(?:ProxyException|Py4JJavaError|PythonException|UnpickleableExceptionWrapper"
    r"|ProcessRaisedException|ExceptionWithTraceback):"
)
# ``torch.multiprocessing.spawn`` says this, and its older versions raise a plain ``Exception``.
_FROM_A_SPAWN = lazy_pattern(r"-- Process \d+ terminated with the following error:")
# A wrapper says this many lines, at most, before a header that has a line to itself.
_MAX_WORDS_BEFORE = 4
_FROM_SPARKS_JVM = "org.apache.spark.api.python.PythonException"
# With our hooks, the task's failure is the cause of a wrapper that says this.
_FROM_OUR_HOOKS = "An exception was thrown from the Python worker: ", " with the error above"
_JAVA_FRAME = lazy_pattern(r"\s*at [\w.$/<>-]+\([^()]*\)(?: ~?\[.*)?| SQLSTATE: \w{5}")
_MORE_JAVA = lazy_pattern(r"\t|\s*(?:\.\.\. \d+ more|\.\.\.$|Driver stacktrace:|JVM stacktrace:)")
_MAX_JAVA_CAUSE = 500


def is_wrapper(own_line: str) -> bool:
    return _WRAPPER.match(own_line, 0, 400) is not None


def starts_quote(own_line: str, line: str, distance: int, previous: str | None = None) -> bool:
    """Whether a task's traceback starts at `line`, which is `distance` lines into a message."""
    if not line.endswith(HEADER):
        return False
    if not (is_wrapper(own_line) or _FROM_A_SPAWN.fullmatch(previous or "")):
        return False
    if "Py4JJavaError:" in own_line[:200]:
        return "PythonException" in line
    return distance <= _MAX_WORDS_BEFORE


def unwrap(error: Printed) -> None:
    """If `error` names the task's failure in its message, make it that failure."""
    if not is_wrapper(own_line := error.own_line()):
        return
    message, cause = error.text[0] or "", error.before if error.before_is_cause else None
    if "UnpickleableExceptionWrapper:" in own_line and (inner := exception_in(message)):
        error.name, error.text[:1] = inner[0], inner[1].split("\n")
    elif cause is not None and any(words in message for words in _FROM_OUR_HOOKS):
        error.name, error.text, error.members = cause.name, cause.text, cause.members
        error.place, error.workers_lines = cause.place, len(cause.text)
        join_frames(error, cause)


def join_frames(caller: Printed, worker: Printed) -> None:
    """Make one exception of two that are the same failure, in two processes."""
    worker.frames[:0] = caller.frames  # In place, so that a long chain of these copies little.
    caller.frames = worker.frames
    caller.before, caller.before_is_cause = worker.before, worker.before_is_cause


def copy_of(first_line: str) -> Copy:
    """Spark's executor logs a failure, and then its scheduler logs that report again."""
    if _FROM_SPARKS_JVM not in first_line:
        return Copy.FINAL
    is_passed_on = "Lost task " in first_line or "Caused by: " in first_line
    return Copy.PASSED_ON if is_passed_on else Copy.WORKERS


def is_java_frame(line: str) -> bool:
    return _JAVA_FRAME.fullmatch(line) is not None


class JavaTrace:
    """The JVM's frames that follow a message. Their "Caused by" repeats the task's traceback."""

    def __init__(self) -> None:
        # Inside the message of a cause, any line can come. This many more, at most.
        self._room = 0

    def holds(self, line: str) -> bool:
        if is_java_frame(line) or _MORE_JAVA.match(line):
            self._room = 0
        elif line.startswith("Caused by: "):
            self._room = _MAX_JAVA_CAUSE
        elif self._room and not patterns.is_log_record(line):
            self._room -= 1
        else:
            return not line
        return True
