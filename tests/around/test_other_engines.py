"""What goes wrong around a task on joblib, Dask, Ray, pebble, PyTorch and Spark."""

import asyncio
import multiprocessing
import pickle
from concurrent.futures.process import BrokenProcessPool

import pytest
from helpers import caught, frame_names, isolated, text_of, throw
from ray_cluster import local_ray
from test_dask import local_client
from test_pools_and_values import assert_fails_alone
from test_spark import local_spark
from troubles import (
    QUICK,
    SECRET,
    SPAWN,
    Client,
    Loads,
    NoLicenceError,
    assert_blames_the_client,
    assert_no_licence,
    charge,
    check_licence,
    connect,
    culprits,
    hide,
    unloadable,
)

import safe_exc
from safe_exc._integrations.multiprocessing import starts


def assert_ends_in_the_client(error, path=""):
    guard, connection = culprits(error)
    assert guard.endswith(f"{path}.guard (_thread.lock)"), guard
    assert connection.endswith(f"{path}.caches['orders'] (sqlite3.Connection)")


@pytest.mark.full
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
@isolated(engine=True, must_be_quiet=True)
def test_joblib(backend):
    from joblib import Parallel, delayed

    def run(func, *args, **options):
        return Parallel(2, backend=backend, timeout=60, **options)([delayed(func)(*args)])[0]

    safe_exc.install()
    cls = pickle.PicklingError if backend == "loky" else TypeError
    assert_blames_the_client(caught(run, charge, Client()), "argument 'row' -> ", cls)
    assert_blames_the_client(caught(run, connect), "result[0]['client']", Exception)
    assert_no_licence(caught(run, charge, Loads()))
    assert_no_licence(caught(run, unloadable))
    if backend == "loky":
        assert_no_licence(caught(run, charge, initializer=check_licence).__cause__)
        assert run(charge) == "charged"
        safe_exc.install(policy=safe_exc.Policy(redact=hide))  # For the workers that it has kept.
        assert SECRET not in text_of(caught(run, charge, Loads(int, SECRET)))


@pytest.mark.full
@isolated(engine=True, must_be_quiet=True)
def test_loky_initializer_raises_a_class_that_came_by_value():
    from joblib.externals.loky import ProcessPoolExecutor

    class LocalError(Exception):
        pass

    safe_exc.install(crashes=True)
    with ProcessPoolExecutor(1, initializer=lambda: throw(LocalError())) as pool:
        assert type(pool.submit(int).exception(60).__cause__) is LocalError


class Panic(BaseException):
    pass


@pytest.mark.full
@isolated(engine=True, must_be_quiet=True)
def test_dask():
    import dask

    safe_exc.install()
    with local_client() as client:
        assert_ends_in_the_client(caught(client.submit, charge, Client(), pure=False), "args[0]")
        assert_blames_the_client(caught(client.submit(connect).result, 60), "dict['client']")
        assert type(caught(client.submit(unloadable).result, 60)) is NoLicenceError
        for cls in Panic, asyncio.CancelledError:
            future = client.submit(throw, cls("stop"))
            for error in caught(future.result, 60), caught(client.gather, [future]):
                assert (type(error), frame_names(error)[-1]) == (cls, "throw")
                assert "keep" not in frame_names(error)
        assert type(caught(dask.delayed(throw)(Panic()).compute)) is Panic
        assert client.submit(charge).result(60) == "charged"
    assert_ends_in_the_client(caught(dask.delayed(connect)().compute, scheduler="processes"))


@pytest.mark.full
@isolated(engine="ray", must_be_quiet=True)
def test_ray():
    with local_ray("driver") as (ray, _):
        client, ref = Client(), ray.put(1)
        error = caught(ray.remote(lambda: client).remote)
        assert_blames_the_client(error, "<lambda> -> closure 'client' -> ")
        assert_blames_the_client(caught(ray.get, ray.remote(connect).remote()), "dict['client']")
        assert_no_licence(caught(ray.get, ray.remote(unloadable).remote()).__cause__)
        assert_blames_the_client(caught(ray.remote(charge).remote, [client, ref]), "list[0]")
        # Ray pins for ever a reference that is pickled with a function. Bare, this one never is.
        both = [client, ref]
        assert len(culprits(caught(ray.remote(lambda: both).remote))) == 2
        counts = ray._private.worker.global_worker.core_worker.get_all_reference_counts()
        assert counts[ref.hex().encode()]["local"] == 1


@pytest.mark.heavy
@isolated(engine=True, must_be_quiet=True)
def test_pebble():
    import pebble

    safe_exc.install(crashes=True)
    with pebble.ProcessPool(1, context=SPAWN) as pool:

        def run(func, *args):
            return pool.schedule(func, args).result(60)

        assert_fails_alone(run)
        assert_blames_the_client(caught(run, charge, Client()), "argument 'row' -> ")
        assert_blames_the_client(caught(run, connect), "result['client']")
        # pebble does not expect a RuntimeError from a pickler.
        lock = "(multiprocessing.synchronize.Lock)"
        assert culprits(caught(run, charge, SPAWN.Lock())) == [f"argument 'row' {lock}"]
        assert culprits(caught(run, multiprocessing.Lock)) == [f"result {lock}"]
        assert run(charge) == "charged"
    decorated = pebble.concurrent.process(context=QUICK)(lambda: QUICK.Lock())
    assert culprits(caught(decorated().result, 60)) == [f"result {lock}"]
    pool = pebble.ProcessPool(1, initializer=check_licence, context=SPAWN)
    error = caught(pool.schedule(int).result, 60)
    assert type(error) is BrokenProcessPool
    assert_no_licence(error.__cause__)
    assert caught(pool.schedule, int).__cause__ is error.__cause__


@pytest.mark.heavy
@isolated(engine=True, must_be_quiet=True)
def test_multiprocess():
    import multiprocess

    safe_exc.install()
    with multiprocess.get_context("spawn").Pool(1) as pool:
        error = caught(pool.apply, charge, [{"rows": (n for n in "ab")}])
        assert culprits(error) == ["argument 'row' -> ['rows'] (generator)"]
        assert_no_licence(caught(pool.apply_async(charge, [Loads()]).get, 60))
        assert_no_licence(caught(pool.apply_async(unloadable).get, 60))
    starts.SECONDS_FOR_AN_ERROR = 0
    with multiprocess.get_context("spawn").Pool(1, check_licence) as pool:
        assert_no_licence(caught(pool.apply, int).__cause__)


def connect_for_two(batch):
    return connect() if batch == [2] else batch


@pytest.mark.heavy
@isolated(engine=True, must_be_quiet=True)
def test_torch():
    import torch.multiprocessing
    from torch.utils.data import DataLoader

    safe_exc.install()
    batches = iter(DataLoader([1, 2, 3], num_workers=1, collate_fn=connect_for_two, timeout=60))
    assert next(batches) == [1]
    assert_blames_the_client(caught(next, batches), "batch['client']")
    assert list(batches) == [[3]]
    loader = DataLoader([Client()], num_workers=1, multiprocessing_context=SPAWN)
    assert_blames_the_client(caught(list, loader), "argument 'dataset' -> [0]")
    error = caught(torch.multiprocessing.spawn, charge, (Client(),))
    assert_blames_the_client(error, "argument 'args' -> [0]")


@pytest.mark.heavy
@isolated(engine=True)
def test_spark():
    safe_exc.install()
    context, client = local_spark().sparkContext, Client()
    rows = context.parallelize([1])
    error = caught(rows.map(lambda row: client.fetch(row)).collect)
    assert type(error) is pickle.PicklingError
    assert_ends_in_the_client(error, "closure 'client' -> ")
    assert_blames_the_client(caught(context.broadcast, client), "Client", pickle.PicklingError)
    assert_ends_in_the_client(caught(rows.map(connect).collect).__cause__, "['client']")
