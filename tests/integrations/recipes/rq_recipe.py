import contextlib

import safe_exc
from safe_exc.integrations import to_stored_dict


def keep_failure(job, connection, kind, error, traceback):
    with contextlib.suppress(Exception):
        job.meta["safe_exc"] = to_stored_dict(error, labels={"job": job.id})
        job.meta["safe_exc_attempt"] = str(job.started_at)
        job.save_meta()


def result_of(job):
    job.refresh()
    last = str(job.started_at)
    is_last = job.meta.get("safe_exc_attempt", last) == last
    if job.is_failed and "safe_exc" in job.meta and is_last:
        raise safe_exc.from_dict(job.meta["safe_exc"])
    return job.return_value()
