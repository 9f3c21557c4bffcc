import celery
import secret_work

app = celery.Celery()
app.config_from_object("celeryconfig")
app.conf.worker_send_task_events = True

job = app.task(name="job")(secret_work.job)


@app.task(bind=True, max_retries=1)
def retries(self):
    try:
        secret_work.job()
    except PermissionError as exc:
        raise self.retry(exc=exc, countdown=0)
