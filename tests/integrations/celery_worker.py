import contextlib
import os
import subprocess
import sys


@contextlib.contextmanager
def running_worker(app, cwd=None):
    command = [sys.executable, "-m", "celery", "-A", app, "worker", "-c", "1", "--without-mingle"]
    with subprocess.Popen(command, cwd=cwd, env={**os.environ, "C_FORCE_ROOT": "1"}) as process:
        try:
            yield
        finally:
            process.terminate()
            process.wait(30)
