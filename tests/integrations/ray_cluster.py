import contextlib

from modes import load_work

import safe_exc


@contextlib.contextmanager
def local_ray(mode=None, cpus=2):
    if mode == "driver":
        safe_exc.install()
    work = mode and load_work(mode)
    import ray

    ray.init(address="local", num_cpus=cpus, include_dashboard=False, object_store_memory=2 * 10**8)
    try:
        yield ray, work
    finally:
        ray.shutdown()
