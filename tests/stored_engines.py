"""Samples of what each engine sends or stores for one failure. Starts no worker.

python tests/stored_engines.py FOLDER
"""

import importlib
import pickle
import sys
from pathlib import Path

import stored
from failures import QuotaError

import safe_exc

WRAPPERS = {
    "pool": "multiprocessing.pool:ExceptionWithTraceback",
    "executor": "concurrent.futures.process:_ExceptionWithTraceback",
    "joblib": "joblib.externals.loky.process_executor:_ExceptionWithTraceback",
}
ENGINES = [*WRAPPERS, "ray", "dask", "celery-pickle", "celery-json"]


def celery_backend(engine):
    import celery

    serializer = engine.removeprefix("celery-")
    options = {"result_serializer": serializer, "result_accept_content": [serializer]}
    return celery.Celery(backend="cache+memory://", **options).backend


def send(engine, exc):
    if engine in WRAPPERS:
        module, name = WRAPPERS[engine].split(":")
        wrapper = getattr(importlib.import_module(module), name)
        return pickle.dumps(wrapper(exc, *[exc.__traceback__] * (engine != "joblib")), 4)
    if engine == "ray":
        from ray.exceptions import RayTaskError

        return RayTaskError("load", "Traceback", exc, "ray::load", 7, "127.0.0.1").to_bytes()
    if engine == "dask":
        import distributed.worker

        message = distributed.worker.error_message(exc)
        return pickle.dumps((message["exception"].data, message["traceback"].data), 4)
    backend = celery_backend(engine)
    result = backend.store_result(engine, exc, "FAILURE")
    data = backend.encode({"status": "FAILURE", "result": result})
    return data.encode() if isinstance(data, str) else data


def receive(engine, data):
    if engine in WRAPPERS:
        return pickle.loads(data)
    if engine == "ray":
        from ray.exceptions import RayError

        error = RayError.from_bytes(data)
        assert (error.function_name, error.pid, error.args[2]) == ("load", 7, error.cause)
        return error.cause
    if engine == "dask":
        from distributed.core import clean_exception

        _, exc, tb = clean_exception(*pickle.loads(data))
        return exc.with_traceback(tb)
    return celery_backend(engine).decode_result(data)["result"]


def write(folder):
    functions = stored.become_worker_1()
    safe_exc.install()
    folder.mkdir(parents=True, exist_ok=True)
    for engine in ENGINES:
        exc = stored.catch("fail", QuotaError("ann", limit=5), functions)
        exc.__cause__ = stored.catch("load", {}, functions)
        (folder / engine).write_bytes(send(engine, exc))


def check(folder, engine):
    with safe_exc.install():
        exc = receive(engine, (folder / engine).read_bytes())
    assert (type(exc), str(exc), exc.limit) == (QuotaError, "ann is over 5", 5)
    assert (safe_exc.origin(exc).host, exc.__traceback__.tb_lineno) == ("worker-1", 5)
    stored.check_frames(exc.__cause__.__traceback__, folder)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
