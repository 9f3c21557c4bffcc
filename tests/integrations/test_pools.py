import concurrent.futures
import errno
import importlib
import multiprocessing.pool
import os
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from failures import Empty, Frozen, QuotaError, awkward_constructor, classic, falsy, frozen
from helpers import caught, frame_names, isolated, throw
from modes import MODES, SIDE_BY_SIDE, hide, load_work, names_for
from systems import FASTEST

import safe_exc

METHODS = pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])


@MODES
@METHODS
@isolated(engine=True)
def test_executor(mode, method):
    work = load_work(mode)
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        for name in work.NAMES:
            work.assert_whole(name, caught(pool.submit(work.fail, name).result, 60))
        work.assert_whole(
            "classic", caught(list, pool.map(work.fail, ["classic"] * 4, chunksize=2))
        )


@MODES
@METHODS
@isolated(engine=True)
def test_pool(mode, method):
    work = load_work(mode)
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.imap(work.fail, work.NAMES)
        for name in work.NAMES:
            work.assert_whole(name, caught(results.next, 60))
        work.assert_whole("classic", caught(pool.map, work.fail, ["classic"]))


@isolated(engine=True)
def test_initializer_alone_is_enough():
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, safe_exc.install) as executor:
        assert type(caught(executor.submit(falsy).result, 60)) is Empty
        got = executor.submit(classic).exception(60)
    assert (type(got), type(got.__cause__), frame_names(got)[-1]) == (
        LookupError,
        ValueError,
        "classic",
    )
    with context.Pool(1, safe_exc.install) as pool:
        assert caught(pool.apply, awkward_constructor).limit == 5


@isolated(engine=True)
def test_pipe_in_an_exception_is_still_handed_over():
    safe_exc.install()
    ours, theirs = multiprocessing.Pipe()
    with multiprocessing.get_context(FASTEST).Pool(1) as pool:
        caught(pool.apply, throw, (KeyError(theirs),)).args[0].send("through")
    assert ours.recv() == "through"


@pytest.mark.slow
@isolated(engine=True)
def test_2000_mixed_tasks():
    work = load_work("entrypoint")
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(work.mixed, number) for number in range(2000)]
        outcomes = [f.result() if f.exception(120) is None else f.exception() for f in futures]
    work.assert_all_accounted_for(outcomes, workers=2)


@pytest.mark.full
@MODES
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@isolated(engine=True)
def test_joblib(mode, backend):
    from joblib import Parallel, delayed

    work = load_work(mode)
    for name in (
        "classic",
        "frozen",
        "falsy",
        "local_class",
        "awkward_constructor",
        "fails_to_load",
    ):
        work.assert_whole(
            name, caught(Parallel(2, backend, timeout=60), [delayed(work.fail)(name)])
        )


@pytest.mark.full
@isolated(engine=True)
def test_joblib_caller_that_has_no_hook_yet():
    from joblib import Parallel, delayed

    got = caught(Parallel(2, initializer=safe_exc.install), [delayed(awkward_constructor)()])
    assert (type(got), frame_names(got)[-1]) == (QuotaError, "awkward_constructor")


@pytest.mark.full
@isolated(engine=True)
def test_joblib_threads_raise_the_very_exception():
    from joblib import Parallel, delayed

    safe_exc.install()
    exc = caught(classic)
    assert caught(Parallel(2, "threading"), [delayed(throw)(exc)]) is exc
    assert (type(exc.__cause__), frame_names(exc)[-1]) == (ValueError, "classic")
    assert type(caught(Parallel(2, "threading"), [delayed(frozen)()])) is Frozen


@pytest.mark.posix("limit on descriptors")
@isolated(engine=True)
def test_worker_that_has_run_out_of_descriptors():
    work = load_work("entrypoint")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        got = caught(pool.apply_async(work.exhaust_descriptors).get, 60)
    assert got.__cause__.errno == errno.EMFILE


@pytest.mark.floor
@pytest.mark.full
@SIDE_BY_SIDE
@isolated(engine=True)
def test_each_pool_beside_its_bare_self(mode):
    from joblib import Parallel, delayed

    work, context = load_work(mode), multiprocessing.get_context("spawn")
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        for name in names_for(mode):
            for got in (
                caught(pool.apply_async(work.fail, [name]).get, 60),
                caught(executor.submit(work.fail, name).result, 60),
                caught(Parallel(2, timeout=60), [delayed(work.fail)(name)]),
            ):
                work.assert_as_the_mode_says(name, got, "LookupError")


class Panic(BaseException):
    """Like a Rust extension's, it is no ``Exception``."""


@safe_exc.entrypoint
def panic(cls=Panic):
    raise cls("index out of range")


@pytest.mark.parametrize("kind", ["fork", "spawn", "threads"])
@isolated(engine=True)
def test_pool_answers_with_an_error_that_is_no_exception(kind):
    if kind == "threads":
        safe_exc.install()
    make = multiprocessing.get_context(kind).Pool if kind != "threads" else None
    with (make or multiprocessing.pool.ThreadPool)(1) as pool:
        for result in (pool.apply_async(panic), pool.map_async(panic, [Panic] * 2)):
            got = caught(result.get, 60)
            assert (type(got), frame_names(got)[-1]) == (Panic, "panic")
        assert pool.apply_async(abs, [-1]).get(60) == 1


@isolated(engine=True)
def test_pools_thread_goes_on_to_the_tasks_that_wait_behind_a_panic():
    safe_exc.install()
    started, go = [], threading.Event()
    with multiprocessing.pool.ThreadPool(1, started.append, ["once"]) as pool:
        pool.apply_async(go.wait)
        panics = [pool.apply_async(panic) for _ in range(3)]
        last = pool.apply_async(abs, [-1])
        go.set()
        assert last.get(60) == 1
        assert [type(caught(each.get, 60)) for each in panics] == [Panic] * 3
    assert started == ["once"]


@pytest.mark.parametrize("cls", [SystemExit, KeyboardInterrupt])
@isolated(engine=True)
def test_exit_and_interrupt_still_end_a_pools_worker_with_no_answer(cls):
    with multiprocessing.get_context("spawn").Pool(1, safe_exc.install) as pool:
        first = pool.apply(os.getpid)
        ended = pool.apply_async(panic, [cls])
        assert (pool.apply_async(os.getpid).get(60) != first, ended.ready()) == (True, False)


def panic_in_polars():
    import polars
    import pydantic_core  # noqa: F401  It has another class of the same name and module.

    raise polars.exceptions.PanicException("index out of range")


@pytest.mark.heavy
@isolated(engine=True)
def test_rust_panic_is_caught_as_its_own_extensions_class():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), safe_exc.install) as pool:
        cls = type(caught(panic_in_polars))
        assert type(pool.submit(panic_in_polars).exception(60)) is cls


class Vault:
    def __init__(self, word=None):
        if word:
            raise PermissionError(f"ann gave {word}")

    def __reduce__(self):
        raise TypeError("it holds pw" + "1")

    def __repr__(self):
        return "<Vault pw" + "1>"

    def itself(self):
        return self


@pytest.mark.posix("fork")
@pytest.mark.parametrize(
    "library",
    [
        "multiprocessing",
        pytest.param("billiard", marks=pytest.mark.full),
        pytest.param("multiprocess", marks=pytest.mark.heavy),
    ],
)
@isolated
def test_managers_text_obeys_the_policy(library):
    managers = importlib.import_module(f"{library}.managers")

    def texts():
        class Manager(managers.BaseManager):
            pass

        Manager.register("Vault", Vault)
        fork = importlib.import_module(library).get_context("fork")
        with Manager(ctx=fork) as manager:
            errors = caught(manager.Vault, "pw" + "1"), caught(manager.Vault().itself)
        assert {type(error) for error in errors} == {managers.RemoteError}
        return list(map(str, errors))

    assert ["pw1" in text for text in texts()] == [True, True]
    safe_exc.install(policy=safe_exc.Policy(redact=hide))
    assert [("pw1" in text, "***" in text) for text in texts()] == [(False, True)] * 2
