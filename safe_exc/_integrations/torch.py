"""PyTorch sends a worker's failure as text, and a data loader calls its constructor with that."""

import os
import pickle
import re
import sys
from typing import Any

from ..integrations import Patch, also_caught_as, hook, ignore_errors, is_received, redact, wrap
from .pools import own_copy, traceback_of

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
