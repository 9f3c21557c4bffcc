"""A worker and a client on Temporal, with a codec that hides every payload."""

import asyncio
import dataclasses
import os
import uuid
from pathlib import Path

from jobs import facts_of, job
from temporal_flows import Billing
from temporalio import activity, converter
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowFailureError, WorkflowHistory
from temporalio.service import RPCError
from temporalio.worker import Replayer, Worker


class Reversing(converter.PayloadCodec):
    async def encode(self, payloads):
        return [Payload(data=each.SerializeToString()[::-1]) for each in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(each.data[::-1]) for each in payloads]


def data_converter():
    if not os.environ.get("TEST_CODEC"):
        return converter.default()
    failures = converter.DefaultFailureConverterWithEncodedAttributes
    changes = {"payload_codec": Reversing(), "failure_converter_class": failures}
    return dataclasses.replace(converter.default(), **changes)


async def connect():
    while True:  # The port opens before the namespace exists.
        try:
            client = await Client.connect(
                os.environ["TEST_TEMPORAL"], data_converter=data_converter()
            )
            await client.count_workflows()
            return client
        except (RPCError, RuntimeError):
            await asyncio.sleep(0.1)


@activity.defn(name="job")
async def run_job(kind, counter=None):
    return job(kind, counter)


@activity.defn
async def ping():
    return None


def serve():
    async def work():
        queue = os.environ["TEST_QUEUE"]
        options = {"workflows": [Billing], "activities": [run_job, ping]}
        await Worker(await connect(), task_queue=queue, **options).run()

    asyncio.run(work())


def their_chain(error):
    causes = []
    while error := error.cause:
        causes.append((type(error).__name__, error.message, getattr(error, "type", None)))
    return causes


async def outcome_of(client, kind):
    counter = Path(uuid.uuid4().hex).absolute()
    counter.touch()
    options = {"id": counter.name, "task_queue": os.environ["TEST_QUEUE"]}
    handle = await client.start_workflow("Billing", args=[kind, str(counter)], **options)
    if kind == "endless":
        return await pending_failure(handle)
    try:
        facts = {"value": await handle.result()}
    except WorkflowFailureError as error:
        facts = facts_of(error) | {"theirs": their_chain(error)}
    history = await handle.fetch_history()
    stored = b"".join(event.SerializeToString() for event in history.events)
    counts = {"id": handle.id, "attempts": len(counter.read_text())}
    return facts | counts | {"stored": stored, "history": history.to_json()}


async def pending_failure(handle):
    """What the dashboard shows for an activity that is being retried."""
    while True:
        for pending in (await handle.describe()).raw_description.pending_activities:
            if pending.HasField("last_failure"):
                await handle.terminate()
                return (
                    pending.last_failure.message,
                    pending.last_failure.application_failure_info.type,
                )
        await asyncio.sleep(0.05)


def call(kinds):
    async def run():
        client = await connect()
        return await asyncio.gather(*(outcome_of(client, kind) for kind in kinds))

    return dict(zip(kinds, asyncio.run(run()), strict=True))


def replay(histories):
    async def run():
        replayer = Replayer(workflows=[Billing])
        for history in histories:
            await replayer.replay_workflow(WorkflowHistory.from_json("replayed", history))
        return len(histories)

    return asyncio.run(run())
