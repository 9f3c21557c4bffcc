"""Nothing waits for the cycle collector, and nothing grows without bound."""

import copyreg
import gc
import linecache
import os
import pickle
import threading
import weakref

import pytest
from failures import QuotaError, Reducing, classic
from helpers import ExceptionGroup, caught, isolated, printed, raised, through_dumps

import safe_exc
from safe_exc._model import copyreg_entries, layout
from safe_exc._traceback import frames, packing, sites, stack
from safe_exc._util.lock import LOCK


class Payload:
    pass


def work(seen, make):
    payload = Payload()
    seen.append(weakref.ref(payload))
    try:
        raise KeyError("inner")
    except KeyError as inner:
        raise make(payload) from inner


def with_values(payload):
    return QuotaError(
        "a", limit={"payload": payload, "lock": threading.Lock(), "rows": (n for n in ())}
    )


MAKERS = [
    lambda payload: ValueError("plain"),
    with_values,
    Reducing,
    lambda payload: ExceptionGroup("g", [NameError("n", name="payloadd")]),
]
SENDERS = [
    safe_exc.dumps,
    lambda exc: safe_exc.dumps(exc, locals=True),
    lambda exc: pickle.dumps(safe_exc.sanitize(exc)),
    lambda exc: safe_exc.to_dict(exc, locals=True),
]


@pytest.fixture
def no_collector():
    safe_exc.to_dict(KeyError())  # Imports make cycles of their own.
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("send", SENDERS)
def test_frames_are_freed_after_sending(make, send):
    seen = []
    try:
        work(seen, make)
    except Exception as exc:
        send(exc)
    assert seen[0]() is None


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("with_locals", [False, True])
def test_frames_are_freed_when_an_entrypoints_failure_is_dropped(make, with_locals):
    def generator(*args):
        yield work(*args)

    async def coroutine(*args):
        work(*args)

    async def async_generator(*args):
        yield work(*args)

    seen, decorate = [], safe_exc.entrypoint(locals=with_locals)
    for call in (
        lambda: decorate(work)(seen, make),
        lambda: next(decorate(generator)(seen, make)),
        lambda: decorate(coroutine)(seen, make).send(None),
        lambda: decorate(async_generator)(seen, make).asend(None).send(None),
    ):
        try:
            call()
        except Exception as exc:
            pickle.dumps(exc)
    assert [reference() for reference in seen] == [None] * 4


@pytest.mark.usefixtures("no_collector")
def test_cached_frames_do_not_hold_the_receivers_frames():
    def receive():
        payload = Payload()
        through_dumps(caught(lambda: 1 / 0))
        return weakref.ref(payload)

    assert receive()() is None


@isolated
def test_caches_are_bounded():
    caches = sites._sites, frames._frames, stack._stacks, packing._received, layout._layouts
    for cache in caches:
        cache.capacity = copyreg_entries.MAX_LASTING = 50
    before, classes = len(copyreg.dispatch_table), []
    for n in range(500):
        name, cls = f"<cell {n}>", type(f"Error{n}", (Exception,), {})
        linecache.cache[name] = 1, None, ["raise cls\n"], name
        data = pickle.dumps(
            safe_exc.sanitize(caught(exec, compile("raise cls", name, "exec"), {"cls": cls}))
        )
        del linecache.cache[name]
        classes += weakref.ref(cls), weakref.ref(type(pickle.loads(data)))
    gc.collect(), gc.collect()
    assert len(copyreg.dispatch_table) <= before + 50
    assert max(*map(len, caches), len(linecache.cache)) <= 60
    assert sum(reference() is not None for reference in classes) <= 150


@pytest.mark.posix("fork")
@isolated
def test_child_of_a_fork_is_not_stuck_behind_another_threads_lock():
    through_dumps(raised(KeyError()))
    held, release = threading.Event(), threading.Event()

    def hold():
        with LOCK:
            held.set()
            release.wait()

    threading.Thread(target=hold).start()
    held.wait()
    if (pid := os.fork()) == 0:
        safe_exc.install()
        got = pickle.loads(pickle.dumps(exc := caught(classic)))
        os._exit(int(safe_exc.origin(got).pid != os.getpid() or printed(got) != printed(exc)))
    release.set()
    assert os.waitpid(pid, 0)[1] == 0
