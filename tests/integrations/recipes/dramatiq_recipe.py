import contextlib

from dramatiq.results import ResultFailure
from dramatiq.results.backends import RedisBackend
from dramatiq.results.result import wrap_exception

import safe_exc
from safe_exc.integrations import also_caught_as, to_stored_dict


class Backend(RedisBackend):
    def store_exception(self, message, exception, ttl):
        stored = wrap_exception(exception)
        with contextlib.suppress(Exception):
            stored["safe_exc"] = to_stored_dict(exception, labels={"actor": message.actor_name})
        self.store_result(message, stored, ttl)

    def unwrap_result(self, res):
        try:
            return super().unwrap_result(res)
        except ResultFailure as failure:
            if "safe_exc" not in res:
                raise
            error = also_caught_as(safe_exc.from_dict(res["safe_exc"]), ResultFailure)
            vars(error).update({k: v for k, v in vars(failure).items() if not hasattr(error, k)})
        raise error
