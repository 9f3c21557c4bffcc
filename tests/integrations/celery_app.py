import os
from pathlib import Path

import celery
import work
from celery.exceptions import Ignore
from failures import QuotaError, awkward_constructor

FOLDER = Path(os.environ["SAFE_EXC_FOLDER"])

app = celery.Celery()
app.config_from_object("celeryconfig")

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
