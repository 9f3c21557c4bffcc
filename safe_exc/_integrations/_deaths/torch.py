"""A data loader hears of a death in its handler for SIGCHLD, or when it next waits for a batch."""

import functools
import re
from collections.abc import Callable
from typing import Any

from ..._crashes.fatal import SHARED
from ..._crashes.names import name_of_task
from ..._crashes.recorder import Recorder
from ..._crashes.watch import story_of
from ...integrations import Patch, ignore_errors
from .processes import blame, crash_hook, worker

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
