import contextlib
import os

from modes import load_work

import safe_exc


@contextlib.contextmanager
def local_ray(mode=None, cpus=2):
    """Join the shared cluster in a test that has ``engine="ray"``. In any other, start one."""
    if mode == "driver":
        safe_exc.install()
    work = mode and load_work(mode)
    import ray

    if address := os.environ.get("SAFE_EXC_TEST_RAY"):
        ray.init(address, runtime_env={"env_vars": {"SAFE_EXC_MODE": mode or ""}})
    else:
        ray.init("local", num_cpus=cpus, include_dashboard=False, object_store_memory=2 * 10**8)
    try:
        yield ray, work
    finally:
        ray.shutdown()
