"""Temporal keeps a failure's message, the name of its class and its printed frames.

We add to a failure's ``encoded_attributes``, which pass through the program's codec, and in which
every SDK ignores what it does not know. Only a client reads our part. A workflow never does, so it
takes the same path on a worker with safe_exc and on one without.
"""

import importlib
import json
import weakref
from collections.abc import Iterator
from typing import Any

from ..integrations import (
    Patch,
    add_cause,
    hook,
    ignore_errors,
    log_failure,
    pack_stored,
    redact,
    unhooked,
)
from ._stores import described, job_labels

KEY = "safe_exc"
PACKAGE = __name__.partition(".")[0]
# Protocol buffers refuse a message that is nested 100 deep.
MAX_CHAIN = 90
# While an activity is being retried, the server cuts a failure that is larger.
KEPT_FOR_A_RETRY = 4096
# What a payload's headers and a codec may add.
MARGIN = 400
MIN_ROOM, MAX_ROOM = 1000, 100_000
# We repeat the message and the frames, which must not take a failure past the server's 2 MB.
TOO_LARGE = 200_000


@hook("temporalio", "temporalio.converter")
def send(module: Any, patch: Patch) -> None:
    errors = importlib.import_module("temporalio.exceptions")

    def to_failure(
        original: Any, self: Any, exception: BaseException, payload_converter: Any, failure: Any
    ) -> None:
        def convert(exc: BaseException) -> None:
            failure.Clear()
            original(self, exc, payload_converter, failure)

        workflow = importlib.import_module("temporalio.workflow")
        with unhooked():  # It calls itself for each cause.
            if workflow.in_workflow():  # Here a fault decides how the workflow goes on.
                convert(exception)
            else:
                described(convert, exception)
        with workflow.unsafe.imports_passed_through(), workflow.unsafe.sandbox_unrestricted():
            links = list(_chain(failure))
            holds_ours = [_apply_policy(exception, each, payload_converter) for each in links]
            is_passed_on = isinstance(exception, errors.FailureError) and exception.failure
            # A subclass's own method may go on to hide what ours would still hold.
            has_own_method = type(self).to_failure is not module.DefaultFailureConverter.to_failure
            with ignore_errors():
                labels = _labels()
                is_replayed = workflow.in_workflow() and workflow.unsafe.is_replaying()
                if not (is_passed_on or is_replayed or failure.HasField("canceled_failure_info")):
                    log_failure(exception, labels=labels)
                if labels and not (any(holds_ours) or is_passed_on or has_own_method):
                    _add_ours(exception, failure, payload_converter, labels)

    parameters = "self", "exception", "payload_converter", "failure"
    patch.around(module.DefaultFailureConverter, "to_failure", to_failure, *parameters)


def _chain(failure: Any) -> Iterator[Any]:
    for _ in range(MAX_CHAIN):
        yield failure
        if not failure.HasField("cause"):
            return
        last, failure = failure, failure.cause
    last.ClearField("cause")


def _attributes(failure: Any, converter: Any) -> dict[str, Any]:
    with ignore_errors():  # Another worker's converter may have written them.
        if failure.HasField("encoded_attributes"):
            return dict(converter.from_payloads([failure.encoded_attributes])[0])
    return {}


def _apply_policy(exc: BaseException, failure: Any, converter: Any) -> bool:
    """Apply it to one link of the chain, and return whether that link holds our line."""
    failure.message = redact(exc, failure.message, stored=True)
    failure.stack_trace = redact(exc, failure.stack_trace, stored=True)
    for payload in failure.application_failure_info.details.payloads:
        if payload.metadata.get("encoding") == b"json/plain":
            detail = json.loads(payload.data)
            if (allowed := redact(exc, detail, stored=True)) != detail:
                payload.data = json.dumps(allowed).encode()
    before = _attributes(failure, converter)
    after = {k: v if k == KEY else redact(exc, v, stored=True) for k, v in before.items()}
    if after != before:
        failure.encoded_attributes.CopyFrom(converter.to_payloads([after])[0])
    return KEY in before


def _labels() -> dict[str, str]:
    activity = importlib.import_module("temporalio.activity")
    workflow = importlib.import_module("temporalio.workflow")
    if activity.in_activity():
        info = activity.info()
        labels = job_labels(info.activity_type, info.activity_id)
        return labels | ({"workflow": info.workflow_id} if info.workflow_id else {})
    if workflow.in_workflow():
        return job_labels(workflow.info().workflow_type, workflow.info().workflow_id)
    return {}


def _add_ours(exc: BaseException, failure: Any, converter: Any, labels: dict[str, str]) -> None:
    activity = importlib.import_module("temporalio.activity")
    # Other SDKs take these two from here once there is such a payload.
    theirs = {"message": failure.message, "stack_trace": failure.stack_trace}
    repeated = 0 if failure.HasField("encoded_attributes") else len(json.dumps(theirs))
    size, room = failure.ByteSize(), MAX_ROOM
    fits_a_retry = activity.in_activity() and size <= KEPT_FOR_A_RETRY
    if fits_a_retry and _may_be_retried(activity.info(), failure.application_failure_info):
        room = KEPT_FOR_A_RETRY - size - repeated - MARGIN
    if room >= MIN_ROOM and size <= TOO_LARGE:
        ours = {KEY: pack_stored(exc, "", labels=labels, max_bytes=room, log=False)}
        attributes = (_attributes(failure, converter) or theirs) | ours
        failure.encoded_attributes.CopyFrom(converter.to_payloads([attributes])[0])


def _may_be_retried(activity: Any, failure: Any) -> bool:
    policy = getattr(activity, "retry_policy", None)
    if policy is None:
        return not failure.non_retryable
    is_final = failure.non_retryable or failure.type in (policy.non_retryable_error_types or ())
    return not is_final and not 0 < policy.maximum_attempts <= activity.attempt


@hook("temporalio", "temporalio.converter", side="caller")
def receive(module: Any, patch: Patch) -> None:
    """``__cause__`` leads to the task's failure, and Temporal's ``cause`` where it always did."""
    errors = importlib.import_module("temporalio.exceptions")
    their_causes: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    async def decode_failure(original: Any, self: Any, failure: Any) -> Any:
        error = decoded = await original(self, failure)
        with ignore_errors():
            while isinstance(error, errors.FailureError) and error.failure is not None:
                cause = error.__cause__
                add_cause(error, _attributes(error.failure, self.payload_converter).get(KEY, ""))
                if error.__cause__ is not cause:
                    their_causes[error] = cause
                error = cause
        return decoded

    def cause(error: Any) -> Any:
        # A program's own subclass may have no hash.
        return their_causes.get(error, error.__cause__) if error.__hash__ else error.__cause__

    patch.around(module.DataConverter, "decode_failure", decode_failure, "self", "failure")
    patch.attribute(errors.TemporalError, "cause", property(cause))


@hook("temporalio", "temporalio.worker.workflow_sandbox._importer", side="caller")
def pass_through_the_sandbox(module: Any, patch: Patch) -> None:
    """The sandbox imports modules again for each workflow. A second safe_exc would hook twice."""

    def initialise(original: Any, self: Any, restrictions: Any, *args: Any, **kwargs: Any) -> None:
        original(self, restrictions.with_passthrough_modules(PACKAGE), *args, **kwargs)
        self.new_modules[PACKAGE] = package

    package = importlib.import_module(PACKAGE)
    patch.around(module.Importer, "__init__", initialise, "self", "restrictions")
