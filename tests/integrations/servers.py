"""The servers that the queues need. Each must be on the path, and listens only on 127.0.0.1."""

import contextlib
import os
import socket
import subprocess
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(port):
    for _ in range(600):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")


@contextlib.contextmanager
def redis_server(folder):
    import redis

    port = free_port()
    command = "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""
    with running(*command, cwd=folder, stdout=subprocess.DEVNULL):
        wait_for(port)
        yield redis.Redis("127.0.0.1", port), port


@contextlib.contextmanager
def temporal_server():
    port, env = free_port(), os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    command = "temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port
    with running(*command, env=env, stdout=subprocess.DEVNULL):
        wait_for(port)
        yield port
