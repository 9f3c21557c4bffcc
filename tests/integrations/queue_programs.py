"""A worker and a caller on each queue. Each job is tried twice."""

import asyncio
import os
import time
import uuid
from pathlib import Path

from jobs import facts_of, job

PATIENCE = 60


def url():
    return os.environ["TEST_REDIS"]


class RQ:
    def __init__(self):
        import redis
        import rq

        self.rq, self.queue = rq, rq.Queue(connection=redis.Redis.from_url(url()))

    def serve(self):
        self.rq.Worker([self.queue], connection=self.queue.connection).work()

    def send(self, *args):
        sent = self.queue.enqueue(job, *args, retry=self.rq.Retry(1))
        return sent.id, sent

    def receive(self, sent):
        """RQ raises nothing, so a caller that has safe_exc reads the text."""
        result = sent.latest_result(timeout=PATIENCE)
        self.stored = result.exc_string
        if result.exc_string is None:
            return result.return_value
        assert sent.id in self.queue.failed_job_registry
        error = RuntimeError("the job failed")
        if os.environ.get("SAFE_EXC"):
            error.__cause__ = __import__("safe_exc").from_text(result.exc_string)
        raise error


class Dramatiq:
    def __init__(self):
        import dramatiq
        from dramatiq.brokers.redis import RedisBroker
        from dramatiq.results import Results
        from dramatiq.results.backends import RedisBackend

        self.broker, self.backend = RedisBroker(url=url()), RedisBackend(url=url())
        self.broker.add_middleware(Results(backend=self.backend))
        dramatiq.set_broker(self.broker)
        dramatiq.actor(print, actor_name="told", queue_name="unread")
        options = {"max_retries": 1, "min_backoff": 1, "max_backoff": 2, "on_failure": "told"}
        self.actor = dramatiq.actor(job, store_results=True, **options)
        self.worker = dramatiq.Worker(self.broker, queues={"default"}, worker_timeout=50)

    def serve(self):
        self.worker.start()
        time.sleep(300)

    def send(self, *args):
        message = self.actor.send(*args)
        return message.message_id, message

    def receive(self, message):
        try:
            return message.get_result(block=True, timeout=PATIENCE * 1000)
        finally:
            client, key = self.backend.client, self.backend.build_message_key(message)
            dead_letters = client.hvals("dramatiq:default.XQ.msgs")
            told = client.hvals("dramatiq:unread.msgs")
            others = [each for each in dead_letters + told if message.message_id.encode() in each]
            self.stored = b"".join([*client.lrange(key, 0, -1), *others])


class Huey:
    def __init__(self):
        import huey

        self.huey = huey.RedisHuey(url=url(), store_intermediate_errors=False)
        self.task = self.huey.task(retries=1)(job)

    def serve(self):
        self.huey.create_consumer(periodic=False).run()

    def send(self, *args):
        handle = self.task(*args)
        return handle.id, handle

    def receive(self, handle):
        try:
            return handle.get(blocking=True, timeout=PATIENCE, preserve=True)
        finally:
            self.stored = self.huey.storage.peek_data(handle.id)


class Taskiq:
    def __init__(self):
        import taskiq
        import taskiq_redis

        self.backend = taskiq_redis.RedisAsyncResultBackend(url())
        self.broker = taskiq_redis.ListQueueBroker(url()).with_result_backend(self.backend)
        self.broker.add_middlewares(taskiq.SimpleRetryMiddleware(default_retry_count=2))
        self.task = self.broker.task("job", retry_on_error=True)(lambda *args: job(*args))
        self.run = asyncio.new_event_loop().run_until_complete

    def serve(self):
        from taskiq.api import run_receiver_task

        self.run(run_receiver_task(self.broker))

    def send(self, *args):
        sent = self.run(self.task.kiq(*args))
        return sent.task_id, sent

    def receive(self, sent):
        import redis

        try:
            result = self.run(sent.wait_result(0.02, PATIENCE))
        finally:
            self.stored = redis.Redis.from_url(url()).get(sent.task_id)
        return result.raise_for_error().return_value


class Arq:
    def __init__(self):
        import arq

        self.arq, self.run = arq, asyncio.new_event_loop().run_until_complete
        self.pool = self.run(arq.create_pool(arq.connections.RedisSettings.from_dsn(url())))

    def serve(self):
        async def retried(context, *args):
            try:
                return job(*args)
            except Exception:
                if context["job_try"] == 1:
                    raise self.arq.Retry
                raise

        async def work():
            functions = [self.arq.func(retried, name="job")]
            await self.arq.Worker(functions, redis_pool=self.pool, poll_delay=0.02).main()

        self.run(work())

    def send(self, *args):
        sent = self.run(self.pool.enqueue_job("job", *args))
        return sent.job_id, sent

    def receive(self, sent):
        try:
            return self.run(sent.result(PATIENCE, poll_delay=0.02))
        finally:
            self.stored = self.run(self.pool.get(f"arq:result:{sent.job_id}"))


QUEUES = {cls.__name__.lower(): cls for cls in (RQ, Dramatiq, Huey, Taskiq, Arq)}


def serve(name):
    QUEUES[name]().serve()


def call(name, kinds):
    queue, outcomes = QUEUES[name](), {}
    counters = {kind: Path(uuid.uuid4().hex).absolute() for kind in kinds}
    sent = {kind: queue.send(kind, str(counter)) for kind, counter in counters.items()}
    for kind, (job_id, handle) in sent.items():
        try:
            facts = {"value": queue.receive(handle)}
        except Exception as error:
            facts = facts_of(error)
        stored = queue.stored.encode() if isinstance(queue.stored, str) else queue.stored
        attempts = len(counters[kind].read_text())
        outcomes[kind] = facts | {"id": job_id, "stored": stored, "attempts": attempts}
    return outcomes
