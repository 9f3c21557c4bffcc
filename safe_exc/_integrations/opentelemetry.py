"""A span's exception event names no worker, and the SDK has no public way to add to one."""

from typing import Any

from ..integrations import Patch, hook
from ._reporters import fields_for


@hook("opentelemetry", "opentelemetry.sdk.trace", side="caller")
def name_the_worker(module: Any, patch: Patch) -> None:
    def record_exception(
        original: Any, self: Any, exception: Any, attributes: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if fields := fields_for(exception):
            attributes = {**fields, **(attributes or {})}
        return original(self, exception, attributes, *args, **kwargs)

    parameters = "self", "exception", "attributes"
    patch.around(module.Span, "record_exception", record_exception, *parameters)
