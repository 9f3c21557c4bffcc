"""PyTorch sends a worker's failure as text, and a data loader calls its constructor with that."""

import functools
import importlib
import os
import pickle
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from .._crashes.death import failure_of
from .._crashes.facts import name_of_task
from .._crashes.handlers import SHARED
from .._crashes.parent import story_of
from .._crashes.worker import Recorder
from .._hooks.on_error import FailedCall, on_error
from .._installed import INSTALLED
from ..integrations import Patch, also_caught_as, hook, ignore_errors, is_received, redact, wrap
from ._deaths import blame, crash_hook, worker
from ._shared import own_copy, traceback_of
from ._unsent import loaders_queue

INSTALLED.sharing_reducers.add(("torch.multiprocessing.reductions", "reduce_storage"))

_KEY = "safe_exc"
_IN_WORKER = r"in DataLoader worker process (\d+)"


def _labels(worker: int) -> dict[str, int]:
    rank = os.environ.get("RANK", "")  # Set by torchrun.
    return {"worker": worker, **({"rank": int(rank)} if rank.isdecimal() else {})}


@hook("torch", "torch._utils")
def send_from_loader(module: Any, patch: Patch) -> None:
    def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        exc, worker = sys.exc_info()[1], re.fullmatch(_IN_WORKER, self.where)
        if worker is None or type(exc) is not self.exc_type or exc is None:
            return  # PyTorch also uses this class between threads.
        # By plain pickle: PyTorch's own would leave tensors in the worker's shared memory.
        vars(self)[_KEY] = wrap(exc, labels=_labels(int(worker[1])))
        self.exc_msg = redact(exc, self.exc_msg)
        # If the class will not pickle, the queue drops the message and the loader waits for ever.
        self.exc_type = Exception
        with ignore_errors():
            pickle.dumps(type(exc))
            self.exc_type = type(exc)

    patch.around(module.ExceptionWrapper, "__init__", initialise, "self", "exc_info", "where")


@hook("torch", "torch._utils", side="caller")
def receive_from_loader(module: Any, patch: Patch) -> None:
    def reraise(original: Any, self: Any) -> None:
        exc = vars(self).pop(_KEY, None)
        if not is_received(exc):
            return original(self)  # type: ignore[no-any-return]
        try:
            original(self)
        except RuntimeError:  # What PyTorch raises for a class that it cannot construct.
            exc = also_caught_as(exc, RuntimeError)
        except Exception:  # As it should: that is PyTorch's own copy, made from the text.
            pass
        try:
            raise exc
        finally:
            del exc  # Its traceback holds this frame: a cycle that would keep the workers alive.

    patch.around(module.ExceptionWrapper, "reraise", reraise, "self")


@hook("torch", "torch.utils.data._utils.worker")
def answer_for_an_unsent_batch(module: Any, patch: Patch) -> None:
    """A queue's thread pickles each batch. If that fails it only prints, and the loader waits."""

    def answer(original: Any, e: BaseException, obj: Any) -> Any:
        queue = loaders_queue()
        is_batch = queue and queue._thread is threading.current_thread() and type(obj) is tuple
        if not is_batch or isinstance(obj[1], module.ExceptionWrapper):
            return original(e, obj)
        where = f"in DataLoader worker process {module.get_worker_info().id}"
        return queue.put((obj[0], module.ExceptionWrapper(where=where)))

    queues = importlib.import_module("multiprocessing.queues")
    patch.around(queues.Queue, "_on_queue_feeder_error", answer, "e", "obj")


@hook("torch", "torch.multiprocessing.spawn")
def send_from_spawn(module: Any, patch: Patch) -> None:
    """A process pickles the text into a file. We add a second pickle, which PyTorch never reads."""

    def dump(original: Any, text: str, file: Any) -> None:
        exc = sys.exc_info()[1] or Exception()
        rank = traceback_of(exc).tb_frame.f_locals["i"]
        data = pickle.dumps(redact(exc, text)) + pickle.dumps(wrap(exc, labels={"rank": rank}))
        file.write(data)

    # The function that writes it is already running when an entrypoint fails.
    patch.around(own_copy(module, "pickle", patch), "dump", dump)


@hook("torch", "torch.multiprocessing.spawn", side="caller")
def receive_from_spawn(module: Any, patch: Patch) -> None:
    failed = module.ProcessRaisedException

    def join(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(self, *args, **kwargs)
        except failed as error:
            # The file may have no second pickle, and an older PyTorch has no file.
            index = error.error_index
            with ignore_errors(), open(self.error_files[index], "rb") as file:
                pickle.load(file)
                error.__cause__ = pickle.load(file)
            raise

    def without_the_text(error: Any) -> str | None:
        text = f"process {error.error_index} terminated with the error above"
        return text if is_received(error.__cause__) else None

    patch.around(module.ProcessContext, "join", join, "self")
    patch.printed_text(failed, without_the_text)


# DEAD WORKERS
#
# A data loader hears of a death in its handler for SIGCHLD, or when it next waits for a batch.

_DEAD_WORKERS = r"DataLoader worker \(pid(?:\(s\))? ([\d, ]+)\)"


@worker("_worker_loop", "torch")
def note_batches(
    recorder: Recorder, is_iterable: int, dataset: Any, indexes: Any, *rest: Any
) -> None:
    methods = ("__iter__",) if is_iterable else ("__getitem__", "__getitems__")
    found = filter(None, (getattr(type(dataset), name, None) for name in methods))
    names = (name_of_task(next(found, dataset)),)
    indexes.get = recorder.noting(indexes.get, lambda _: names)
    recorder.label(worker=rest[7])


def _explaining(func: Callable[..., Any]) -> Callable[..., Any]:
    """Not ``Patch.around``, which would take an error that a signal handler raised for our own."""

    @functools.wraps(func)
    def explaining(*args: Any, **kwargs: Any) -> Any:
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            with ignore_errors():
                if match := re.match(_DEAD_WORKERS, str(error)):
                    stories = filter(None, (story_of(int(pid)) for pid in match[1].split(",")))
                    first, *others = sorted(stories, key=lambda story: story.crashed_at)
                    blame(error, first, others=others)
            raise

    return explaining


@crash_hook("torch", "torch.utils.data._utils.signal_handling")
def explain_in_handler(module: Any, patch: Patch) -> None:
    def set_handlers(original: Any) -> None:
        with SHARED.on_top():
            original()

    patch.around(module, "_set_worker_signal_handlers", set_handlers)
    check = module._error_if_any_worker_fails
    patch.attribute(module, "_error_if_any_worker_fails", _explaining(check))


@crash_hook("torch", "torch.utils.data.dataloader")
def explain_in_loader(module: Any, patch: Patch) -> None:
    loader = module._MultiProcessingDataLoaderIter
    patch.attribute(loader, "_try_get_data", _explaining(loader._try_get_data))


@worker("_wrap", "torch")
def note_the_call(recorder: Recorder, func: Any, rank: int, *_: Any) -> None:
    recorder.keeps_raised = True  # PyTorch catches only an ``Exception``.
    recorder.label(rank=rank)
    recorder.begin([name_of_task(func)])


@crash_hook("torch", "torch.multiprocessing.spawn")
def explain_in_spawn(module: Any, patch: Patch) -> None:
    def explain(call: FailedCall) -> None:
        error = call.error
        if isinstance(error, module.ProcessExitedException):
            error.__cause__ = failure_of(call.args[0].processes[error.error_index])

    on_error(patch, module.ProcessContext, "join", explain)
