import contextlib
import os
import subprocess
import sys


@contextlib.contextmanager
def running_worker(app, cwd=None):
    import psutil

    command = [sys.executable, "-m", "celery", "-A", app, "worker", "-c", "1", "--without-mingle"]
    with subprocess.Popen(command, cwd=cwd, env={**os.environ, "C_FORCE_ROOT": "1"}) as process:
        try:
            yield
        finally:
            # Celery's own shutdown idles for over five seconds.
            started = [psutil.Process(process.pid)]
            started += started[0].children(recursive=True)
            process.terminate()
            for each in psutil.wait_procs(started, timeout=1.5)[1]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
