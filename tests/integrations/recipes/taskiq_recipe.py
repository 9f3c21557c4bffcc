import contextlib

from taskiq import TaskiqMiddleware

import safe_exc
from safe_exc.integrations import to_stored_dict


class KeepsFailures(TaskiqMiddleware):
    def on_error(self, message, result, exception):
        with contextlib.suppress(Exception):
            document = to_stored_dict(exception, labels={"task": message.task_name})
            result.labels = {**result.labels, "safe_exc": document}


def value_of(result):
    if result.is_err and "safe_exc" in result.labels:
        raise safe_exc.from_dict(result.labels["safe_exc"])
    return result.raise_for_error().return_value
