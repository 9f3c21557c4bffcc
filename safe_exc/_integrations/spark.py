"""Spark's worker sends a failure as text, which the JVM puts into the message of its own error."""

import contextlib
import importlib
import io
import os
import struct
import sys
import traceback
from collections.abc import Iterator
from typing import Any

from .. import Policy, integrations
from .._hooks.on_error import FailedCall, on_error
from .._pickle.picklers import PLAIN
from ..integrations import (
    Patch,
    hook,
    ignore_errors,
    is_received,
    keep_chain,
    log_ignored,
    redact,
    restore_chain,
    with_switch,
)
from ._shared import loaded, own_copy, refuses_traceback, traceback_of
from ._unsent import explain, move_culprits

# What a worker writes before the text: a code that says "an exception", and the text's size.
_HEADER = struct.Struct("!ii")
_EXCEPTION_THROWN = -2
# On Spark's error: its message without our line.
_TEXT = "_safe_exc_text"
# Each error that holds the JVM's message is of a class with one of these names.
_FROM_THE_JVM = "Py4JJavaError", "CapturedException", "SparkConnectException"


def _with_switch(work: object) -> object:
    return with_switch(work, loaded("pyspark.cloudpickle").dumps)


def _is_before_4() -> bool:
    version = importlib.import_module("pyspark.version").__version__
    return int(version.partition(".")[0]) < 4


@hook("spark", "pyspark.core.rdd")
@hook("spark", "pyspark.rdd")
def cover_executors(module: Any, patch: Patch) -> None:
    def prepare(original: Any, sc: Any, command: Any) -> Any:
        return original(sc, _with_switch(command))

    if module.__name__ == "pyspark.rdd" and not _is_before_4():  # It only forwards to the other.
        patch.needless()
    else:
        patch.around(module, "_prepare_for_python_RDD", prepare, "sc", "command")


@hook("spark", "pyspark.sql.connect.expressions")
@hook("spark", "pyspark.sql.connect.plan")
def cover_executors_of_a_server(module: Any, patch: Patch) -> None:
    """These modules use the serializer only for the user's functions."""

    def dumps(original: Any, self: Any, obj: Any) -> Any:
        return original(self, _with_switch(obj))

    serializer = type("CloudPickleSerializer", (module.CloudPickleSerializer,), {})
    patch.around(serializer, "dumps", dumps, "self", "obj")
    patch.attribute(module, "CloudPickleSerializer", serializer)


@hook("spark", "pyspark.serializers")
def name_culprits_last(module: Any, patch: Patch) -> None:
    """Spark raises a ``PicklingError`` in place of the pickler's own error."""

    def move(call: FailedCall) -> None:
        move_culprits(call.error.__context__, call.error)

    on_error(patch, module.CloudPickleSerializer, "dumps", move)


@hook("spark", "pyspark.core.broadcast")
@hook("spark", "pyspark.broadcast")
def name_culprits_in_a_broadcast(module: Any, patch: Patch) -> None:
    """Spark writes that with plain pickle."""

    def name(call: FailedCall) -> None:
        explain(call.error, call.args[1], PLAIN, call.seconds)

    if hasattr(module.Broadcast.dump, "__wrapped__"):  # Spark 4 has one module under both names.
        patch.needless()
    else:
        on_error(patch, module.Broadcast, "dump", name)


def _labels() -> dict[str, Any]:
    task = loaded("pyspark").TaskContext.get()
    if task is None:
        return {}
    return {"stage": task.stageId(), "partition": task.partitionId(), "try": task.attemptNumber()}


def _after_sparks_frames(exc: BaseException) -> Any:
    tb = traceback_of(exc)
    while tb and str(tb.tb_frame.f_globals.get("__package__")).partition(".")[0] == "pyspark":
        tb = tb.tb_next
    return tb


def _pack(exc: BaseException, text: str, *, hides_frames: bool) -> str:
    """The frames follow Spark's own settings for its text."""
    # Spark writes nothing if UTF-8 cannot hold the message, and the JVM then reports a crash.
    text = text or "".join(traceback.format_exception_only(exc))
    users = _after_sparks_frames(exc)
    # A context manager of Spark's sets the traceback of what passes, which a frozen error refuses.
    is_refusal = users and users.tb_frame.f_globals.get("__name__") == "contextlib"
    if is_refusal and exc.__context__ is not None and refuses_traceback(exc.__context__):
        exc = exc.__context__
        users = _after_sparks_frames(exc)
    labels, frames = _labels(), traceback_of(exc)
    if users is not None and not hides_frames:
        labels = {"task": users.tb_frame.f_code.co_name, **labels}
        if os.environ.get("SPARK_SIMPLIFIED_TRACEBACK"):
            BaseException.with_traceback(exc, users)
    policy = Policy(frames=False) if hides_frames else None
    try:
        return integrations.pack_text(exc, text, labels=labels, policy=policy)
    finally:
        BaseException.with_traceback(exc, frames)


def _outgoing(exc: BaseException, text: str, *, hides_frames: bool) -> bytes:
    """What to send in place of the text that Spark has made."""
    restore_chain(exc)
    try:
        text = _pack(exc, text, hides_frames=hides_frames)
    except Exception as fault:  # Spark has had its turn, so we must still send its text.
        log_ignored(fault)
        text = redact(exc, text)
    return text.encode("utf-8", "backslashreplace")


@hook("spark", "pyspark.util")
def send(module: Any, patch: Patch) -> None:
    """Every kind of worker calls these. For a UDF, Spark drops the cause, so we keep that first."""
    from ..integrations import pack_text  # noqa: F401  # A failing worker may be unable to import.

    def handle(original: Any, e: BaseException, outfile: Any, *args: Any, **kwargs: Any) -> None:
        hides_frames = any([*args, *kwargs.values(), os.environ.get("SPARK_HIDE_TRACEBACK")])
        keep_chain(e)
        original(e, held := io.BytesIO(), *args, **kwargs)
        data = _outgoing(e, held.getvalue()[_HEADER.size :].decode(), hides_frames=hides_frames)
        with contextlib.suppress(OSError):  # The JVM has closed the socket.
            outfile.write(_HEADER.pack(_EXCEPTION_THROWN, len(data)) + data)

    def simplify(original: Any, tb: Any) -> Any:
        keep_chain(sys.exc_info()[1] or Exception())
        return original(tb)

    if _is_before_4():
        patch.around(module, "try_simplify_traceback", simplify, "tb")
    else:
        patch.around(module, "handle_worker_exception", handle, "e", "outfile")


@hook("spark", "pyspark.serializers")
def send_before_4(module: Any, patch: Patch) -> None:
    """There a worker makes the text in its own ``except`` clause, and writes it with this."""

    def write_with_length(original: Any, obj: bytes, stream: Any) -> Any:
        exc = sys.exc_info()[1]
        # A task may be handling an error of its own as it writes something else.
        catcher = None if exc is None else traceback_of(exc).tb_frame.f_globals.get("__spec__")
        if exc is not None and getattr(catcher, "name", None) == "pyspark.worker":
            obj = _outgoing(exc, obj.decode(), hides_frames=False)
        return original(obj, stream)

    if _is_before_4():
        patch.around(module, "write_with_length", write_with_length, "obj", "stream")
    else:
        patch.needless()


@hook("spark", "pyspark.worker")
def keep_text_encodable_before_4(module: Any, patch: Patch) -> None:
    """If UTF-8 cannot hold that text, the worker writes half an answer, and the job hangs."""

    def encodable(original: Any, *args: Any) -> str:
        return "".join(original(*args)).encode("utf-8", "backslashreplace").decode()

    if _is_before_4():
        printer = own_copy(module, "traceback", patch)
        for name in "format_exc", "format_exception":
            patch.around(printer, name, encodable)
    else:
        patch.needless()


def _add_the_cause(error: Exception) -> None:
    """Call it outside Spark's ``raise ... from None``. Reading the message asks the JVM."""
    if not _is_from_the_jvm(error):
        return
    with ignore_errors():
        failure, text = integrations.unpack_text(str(error))
        if failure is not None:
            error.__cause__, vars(error)[_TEXT] = failure, text


def _call(original: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    except Exception as error:
        _add_the_cause(error)
        raise


def _is_from_the_jvm(error: Exception) -> bool:
    names = {cls.__name__ for cls in type(error).__mro__}
    return "pyspark" in sys.modules and not names.isdisjoint(_FROM_THE_JVM)


@hook("spark", "py4j.java_gateway", side="caller")
def receive(module: Any, patch: Patch) -> None:
    patch.around(module.JavaMember, "__call__", _call, "self")


@hook("spark", "pyspark.sql.connect.client.core", side="caller")
def receive_from_a_server(module: Any, patch: Patch) -> None:
    patch.around(module.SparkConnectClient, "_handle_error", _call, "self", "error")


@hook("spark", "pyspark.sql.pandas.conversion", side="caller")
def receive_through_arrow(module: Any, patch: Patch) -> None:
    """``toPandas`` swaps the error for the one beneath it."""
    bare = module.unwrap_spark_exception

    @contextlib.contextmanager
    def unwrap_spark_exception() -> Iterator[None]:
        try:
            with bare():
                yield
        except Exception as error:
            _add_the_cause(error)
            raise

    patch.attribute(module, "unwrap_spark_exception", unwrap_spark_exception)


@hook("spark", "py4j.protocol", side="caller")
@hook("spark", "pyspark.errors.exceptions.captured", side="caller")
@hook("spark", "pyspark.errors.exceptions.connect", side="caller")
def read_as_before(module: Any, patch: Patch) -> None:
    def text(original: Any, self: Any) -> Any:
        return vars(self).get(_TEXT) or original(self)

    def without_the_frames(error: Any) -> str | None:
        start, words, rest = vars(error).get(_TEXT, "").partition("from the Python worker")
        if not words or not is_received(cause := error.__cause__):
            return None
        jvm = "".join(rest.partition("\n\nJVM stacktrace:")[1:])
        return f"{start.lstrip()}{words}: {type(cause).__name__}: {cause}{jvm}"

    for name in (*_FROM_THE_JVM, "PythonException"):
        if (cls := vars(module).get(name)) is not None and cls.__module__ == module.__name__:
            patch.around(cls, "__str__", text, "self")
            if name == "PythonException":  # The others also say what the JVM was doing.
                patch.printed_text(cls, without_the_frames)
