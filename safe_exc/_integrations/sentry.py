"""Sentry names the host that reports a failure, which is the caller's."""

from typing import Any

from ..integrations import Patch, hook, ignore_errors
from ._reporters import fields_for

# Sentry refuses a longer tag.
MAX_TAG = 200

# Not empty while the hook is in place. Sentry has no way to remove a processor.
_hooked: dict[str, bool] = {}


def add_tags(event: Any, hint: Any) -> Any:
    with ignore_errors():  # Sentry would drop the event.
        if _hooked and (fields := fields_for((hint.get("exc_info") or (None, None))[1])):
            tags = {name: str(value)[:MAX_TAG] for name, value in fields.items()}
            event["tags"] = {**tags, **(event.get("tags") or {})}
    return event


@hook("sentry", "sentry_sdk", side="caller")
def name_the_worker(module: Any, patch: Patch) -> None:
    if add_tags not in module.scope.global_event_processors:
        module.scope.add_global_event_processor(add_tags)
    patch.item(_hooked, "tags", True)
