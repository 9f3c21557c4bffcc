"""Tasks that know nothing of safe_exc, so a worker that imports them is not switched on by that."""

import concurrent.futures
import multiprocessing
import os
import sys
import threading

SECRET = "hunter" + "2x9"


class LoginError(Exception):
    def __init__(self, user, password):
        super().__init__(f"{user} cannot log in with {password}")
        self.lock = threading.Lock()


def log_in():
    raise LoginError("ann", SECRET) from KeyError("no such user")


def plain_failure():
    raise ValueError(f"bad password {SECRET}")


def hide(text):
    return text.replace(SECRET, "[password]")


def is_covered():
    return "safe_exc" in sys.modules and sys.modules["safe_exc"].status().installed


def has_a_journal():
    return sys.modules["safe_exc._installed"].INSTALLED.recorder is not None


def variables():
    return dict(os.environ)


def outcome(task):
    try:
        return task()
    except Exception as error:
        return error


def in_executor(method, task):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return outcome(lambda: pool.submit(task).result(60))


def in_pool(method, task, library=multiprocessing):
    with library.get_context(method).Pool(1) as pool:
        return outcome(lambda: pool.apply_async(task).get(60))


def _answer(pipe, task):
    pipe.send(outcome(task))


def in_process(method, task, library=multiprocessing):
    context = library.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=_answer, args=(theirs, task))
    process.start()
    theirs.close()
    answer = ours.recv()
    process.join()
    return answer


def assert_whole(error, password="[password]"):
    assert isinstance(error, LoginError), repr(error)
    assert f"ann cannot log in with {password}" in str(error)
    assert repr(error.__cause__) == "KeyError('no such user')"
