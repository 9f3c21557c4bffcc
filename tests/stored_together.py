"""Samples of several failures in one plain pickle, which share values and causes.

python tests/stored_together.py FOLDER
"""

import pickle
import sys
import types
from pathlib import Path

import stored
from failures import LoadsBadly, QuotaError
from helpers import ExceptionGroup

import safe_exc

PROTOCOLS = 0, 2, 5
DEPTH = 30


def write(folder):
    functions = stored.become_worker_1()

    def raised(exc, cause=None, **attributes):
        vars(exc).update(attributes)
        exc.__cause__ = cause
        return stored.catch("fail", exc, functions)

    job, pool = types.SimpleNamespace(name="export"), types.SimpleNamespace(size=4)
    missing = stored.catch("load", {}, functions)
    timeout = raised(TimeoutError("slow"), missing, job=job, pool=pool, bad=LoadsBadly())
    job.error = raised(QuotaError("ann", limit=5), timeout, job=job, rows=(n for n in ()))
    retry = raised(RuntimeError("again"), raised(OSError("closed"), job.error, pool=pool))
    wrapper = raised(LookupError("wrapped"), missing, orig=missing, frames=missing.__traceback__)
    nested = None
    for number in range(DEPTH):
        nested = raised(ValueError(number), inner=nested)
    group = raised(ExceptionGroup("batch", [retry, wrapper]))
    folder.mkdir(parents=True, exist_ok=True)
    with safe_exc.install():
        for protocol in PROTOCOLS:
            data = pickle.dumps([job, retry, wrapper, nested, group], protocol)
            (folder / f"protocol-{protocol}.pickle").write_bytes(data)


def check(folder):
    for protocol in PROTOCOLS:
        data = (folder / f"protocol-{protocol}.pickle").read_bytes()
        job, retry, wrapper, nested, group = pickle.loads(data)
        quota, timeout = job.error, job.error.__cause__
        assert (type(quota), quota.limit, quota.rows.type_name) == (QuotaError, 5, "generator")
        assert quota.job is job is timeout.job
        assert (timeout.pool.size, type(timeout.bad)) == (4, safe_exc.Placeholder)
        assert retry.__cause__.__cause__ is quota
        assert retry.__cause__.pool is timeout.pool
        assert wrapper.orig is wrapper.__cause__
        for tb in timeout.__cause__.__traceback__, wrapper.orig.__traceback__, wrapper.frames:
            stored.check_frames(tb, folder)
        for number in reversed(range(DEPTH)):
            assert (nested.args, nested.__traceback__.tb_lineno) == ((number,), 5)
            nested = nested.inner
        assert [str(member) for member in group.exceptions] == ["again", "wrapped"]
        assert safe_exc.origin(group).host == "worker-1"


if __name__ == "__main__":
    write(Path(sys.argv[1]))
