"""Uses the filesystem under SAFE_EXC_FOLDER, or the Redis at SAFE_EXC_TEST_REDIS."""

import os
from pathlib import Path

import celery
import work
from celery.exceptions import Ignore
from failures import QuotaError, awkward_constructor

FOLDER = Path(os.environ["SAFE_EXC_FOLDER"])
REDIS = os.environ.get("SAFE_EXC_TEST_REDIS")

app = celery.Celery(broker=REDIS or "filesystem://", backend=REDIS or f"file://{FOLDER}")
app.conf.result_serializer = os.environ["SAFE_EXC_SERIALIZER"]
app.conf.accept_content = ["json", app.conf.result_serializer]
app.conf.task_default_queue = FOLDER.name
app.conf.worker_enable_remote_control = False
if not REDIS:
    (FOLDER / "queue").mkdir(exist_ok=True)
    folders = dict.fromkeys(["data_folder_in", "data_folder_out"], str(FOLDER / "queue"))
    options = {"control_folder": str(FOLDER / "control"), "polling_interval": 0.02}
    app.conf.broker_transport_options = {**folders, **options}
    app.conf.worker_prefetch_multiplier = 100

fail = app.task(name="fail")(work.fail)


@app.task(bind=True, max_retries=1)
@work.guard
def retries(self):
    work.count_call(FOLDER / "retries")
    try:
        awkward_constructor()
    except QuotaError as exc:
        raise self.retry(exc=exc, countdown=0)


@app.task(autoretry_for=[QuotaError], retry_kwargs={"countdown": 0})
@work.guard
def retries_itself():
    return work.count_call(FOLDER / "auto") == 3 or awkward_constructor()


@app.task(bind=True)
@work.guard
def ignored(self):
    self.update_state(state="SET_ASIDE")
    raise Ignore


@app.task
def on_error(request, exc, traceback):
    (FOLDER / "errback").write_text(f"{type(exc).__name__}: {exc}")
