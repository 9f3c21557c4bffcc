"""Uses the filesystem under SAFE_EXC_FOLDER, or the Redis at SAFE_EXC_TEST_REDIS."""

import os
import time
from pathlib import Path

from celery.backends.filesystem import FilesystemBackend
from kombu.transport import filesystem

_folder = Path(os.environ["SAFE_EXC_FOLDER"])
_redis = os.environ.get("SAFE_EXC_TEST_REDIS")


def _put_whole(channel, queue, payload, **_):
    """Kombu writes a message in place, so a reader can take the file while it is still empty."""
    draft = _folder / f"{time.monotonic_ns()}_{os.getpid()}.{queue}.msg"
    draft.write_text(filesystem.dumps(payload))
    draft.rename(Path(channel.data_folder_out, draft.name))


def _set_whole(backend, key, value):
    """Celery writes a result in place too, so a client can read half of one."""
    draft = _folder / f"{time.monotonic_ns()}_{os.getpid()}.draft"
    draft.write_bytes(value.encode() if isinstance(value, str) else value)
    os.replace(draft, backend._filename(key))


filesystem.Channel._put = _put_whole
FilesystemBackend.set = _set_whole
broker_url = _redis or "filesystem://"
result_backend = _redis or f"file://{_folder}"
result_serializer = os.environ["SAFE_EXC_SERIALIZER"]
accept_content = ["json", result_serializer]
task_default_queue = _folder.name
worker_enable_remote_control = False
if not _redis:
    (_folder / "queue").mkdir(exist_ok=True)
    broker_transport_options = {
        "data_folder_in": str(_folder / "queue"),
        "data_folder_out": str(_folder / "queue"),
        "control_folder": str(_folder / "control"),
        "polling_interval": 0.02,
    }
    worker_prefetch_multiplier = 100
