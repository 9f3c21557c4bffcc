"""Workflows. Temporal's sandbox imports this file again for each run."""

import multiprocessing.pool  # noqa: F401  With the variable, this starts safe_exc.
from datetime import timedelta

import cloudpickle  # noqa: F401  So does this, of which the sandbox makes its own copy.
from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    import jobs


async def run_job(kind, counter):
    twice = RetryPolicy(maximum_attempts=2, initial_interval=timedelta(milliseconds=1))
    options = {"start_to_close_timeout": timedelta(seconds=60), "retry_policy": twice}
    return await workflow.execute_activity("job", args=[kind, counter], **options)


@workflow.defn(failure_exception_types=[jobs.OverQuota])
class Billing:
    @workflow.run
    async def run(self, kind, counter):
        if kind == "in the workflow":
            jobs.job()
        if kind == "endless":
            limit = timedelta(seconds=60)
            await workflow.execute_activity("job", "huge", schedule_to_close_timeout=limit)
        if kind != "handled":
            return await run_job(kind, counter)
        try:
            await run_job("awkward", counter)
        except ActivityError as error:
            # If a workflow saw our cause, it would send another command, and not replay.
            seen = [type(each).__name__ for each in jobs.chain_of(error)]
            await workflow.execute_activity(
                "job" if "OverQuota" in seen else "ping",
                start_to_close_timeout=timedelta(seconds=60),
            )
            return seen
