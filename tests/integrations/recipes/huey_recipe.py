import contextlib

from huey.exceptions import TaskException

import safe_exc
from safe_exc.integrations import also_caught_as, to_stored_dict


class KeepsFailures:
    def build_error_result(self, task, exception):
        stored = super().build_error_result(task, exception)
        with contextlib.suppress(Exception):
            stored["safe_exc"] = to_stored_dict(exception, labels={"task": task.name})
        return stored


def result_of(handle, **options):
    try:
        return handle.get(**options)
    except TaskException as failure:
        if "safe_exc" not in failure.metadata:
            raise
        error = also_caught_as(safe_exc.from_dict(failure.metadata["safe_exc"]), TaskException)
        vars(error).update({k: v for k, v in vars(failure).items() if not hasattr(error, k)})
    raise error
