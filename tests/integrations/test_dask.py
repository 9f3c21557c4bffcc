import logging
import sys
from unittest import mock

import pytest
from failures import classic
from helpers import caught, frame_names, isolated, raised, throw
from modes import HARD, MODES, SIDE_BY_SIDE, load_work

import safe_exc

pytestmark = pytest.mark.full


def local_client():
    from distributed import Client

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    return Client(n_workers=1, threads_per_worker=1, memory_limit="1GB", **options)


@MODES
@isolated(engine=True)
def test_submit_gather_and_compute(mode, tmp_path):
    import dask
    from distributed import Reschedule

    work = load_work(mode)

    @work.guard
    def deep(depth):
        return deep(depth - 1) if depth else throw(ValueError("long " * 1000))

    @work.guard
    def reluctant():
        return work.count_call(tmp_path / "calls") == 3 or throw(Reschedule())

    with local_client() as client:
        for name in work.NAMES:
            work.assert_whole(name, caught(client.submit(work.fail, name).result, 60))
        future = client.submit(work.fail, "caused_by_itself")
        work.assert_whole("caused_by_itself", caught(client.gather, [future]))
        work.assert_whole("caused_by_itself", future.exception())
        work.assert_whole("classic", caught(dask.delayed(work.fail)("classic").compute))
        got = caught(client.submit(deep, 300).result, 60)
        assert (got.args, frame_names(got).count("deep")) == (("long " * 1000,), 301)
        assert client.submit(reluctant).result(60) is True


@isolated(engine=True)
def test_hooks_on_the_workers_alone():
    with local_client() as client:
        (report,) = client.run(safe_exc.install).values()
        assert report.hooks["dask"] == "hooked"
        got = caught(client.submit(classic).result, 60)
        assert (type(got.__cause__), frame_names(got)[-1]) == (ValueError, "classic")
        # An exception as a result: Dask's fallback to cloudpickle must still carry the function.
        assert (
            client.submit(lambda: raised(KeyError(), callback=lambda: 4)).result(60).callback() == 4
        )


@isolated(engine=True)
def test_locals_arrive():
    @safe_exc.entrypoint(locals=True)
    def task(rows):
        raise KeyError

    with local_client() as client:
        tb = caught(client.submit(task, 12).result, 60).__traceback__
    while tb.tb_next:
        tb = tb.tb_next
    assert tb.tb_frame.f_locals["rows"] == "12"


@pytest.mark.floor
@SIDE_BY_SIDE
@isolated(engine=True)
def test_tasks_actors_and_the_processes_scheduler(mode):
    import dask
    from distributed import Client

    work = load_work(mode)
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "1GB"}
    names = ["os_error"] if mode in ("bare", "broken") else ["classic", *HARD[:-1]]
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        actor = client.submit(work.Actor, actor=True).result()
        for name in names:
            by_actor = caught(actor.run(name).result, 60)
            by_task = caught(client.submit(work.fail, name, key=f"load-{name}").result, 60)
            for got in (by_actor, by_task):
                work.assert_as_the_mode_says(name, got, "FileNotFoundError")
        if mode in ("entrypoint", "install"):
            work.assert_whole("classic", caught(getattr, actor, "state"))
            (worker,) = client.nthreads()
            assert safe_exc.origin(by_task).labels == {"key": f"load-{name}", "worker": worker}
            assert safe_exc.origin(by_actor).labels == {"key": actor.key, "worker": worker}
    for name in names[:1] + names[1:][-1:]:
        got = caught(dask.delayed(work.fail)(name).compute, scheduler="processes", num_workers=1)
        work.assert_as_the_mode_says(name, got, "FileNotFoundError")


@isolated(engine=True)
def test_processes_scheduler_without_tblib(tmp_path):
    (tmp_path / "tblib.py").write_text("raise ImportError")
    sys.path.insert(0, str(tmp_path))
    import dask.multiprocessing

    work = load_work("entrypoint")
    got = caught(dask.delayed(work.fail)("awkward_constructor").compute, scheduler="processes")
    work.assert_whole("awkward_constructor", got)
    assert isinstance(got, dask.multiprocessing.RemoteException)


@safe_exc.entrypoint
def outer_step():
    inner_step()


def inner_step():
    throw(ValueError())


@isolated(engine=True)
def test_processes_scheduler_trims_its_own_frames_and_not_the_tasks():
    import dask.distributed

    patterns = [*dask.config.get("admin.traceback.shorten"), "test_dask"]
    with dask.config.set({"admin.traceback.shorten": patterns}):
        got = caught(dask.delayed(outer_step)().compute, scheduler="processes", num_workers=1)
    assert frame_names(got)[-3:] == ["outer_step", "inner_step", "throw"]
    assert "execute_task" not in frame_names(got)


@isolated(engine=True)
def test_scheduler_holds_little_more_than_max_error_length():
    import dask

    safe_exc.install()
    dask.config.set({"distributed.admin.max-error-length": 5000})
    with local_client() as client:
        client.run(safe_exc.install)
        future = client.submit(lambda: throw(ValueError("x" * 10**6)))
        got = future.exception(60)
        held = client.cluster.scheduler.tasks[future.key].exception
        assert 1000 < sum(map(len, held.frames)) < 50_000
    assert (type(got), str(got)[:1000], frame_names(got)[-1]) == (ValueError, "x" * 1000, "throw")


@isolated(engine=True)
def test_actor_in_the_callers_own_process():
    from distributed import Client

    work, web = load_work("install"), "127.0.0.1:0"
    options = {"worker_dashboard_address": web, "scheduler_kwargs": {"dashboard_address": web}}
    # This transport has no ``host``, and would find its address by way of an outside one.
    with (
        mock.patch("distributed.comm.inproc.get_ip", return_value="127.0.0.1"),
        Client(processes=False, n_workers=1, dashboard_address=None, **options) as client,
    ):
        actor = client.submit(work.Actor, actor=True).result()
        assert caught(actor.run("awkward_constructor").result, 60).limit == 5
