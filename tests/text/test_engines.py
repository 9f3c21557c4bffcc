"""What real engines print, without our hooks and with them, is one failure: the task's own."""

import sys

import pytest
from helpers import frame_names, python
from reading import read

from safe_exc import fingerprint, from_text

TASK = """
class SoldOut(Exception):
    def __init__(self, item, *, shop):
        super().__init__(f"{item} is sold out in {shop}")

def order(_):
    raise SoldOut("nut", shop="Leeds")
"""
DASK = """
from distributed import Client
options = dict(host="127.0.0.1", dashboard_address=None)
Client(n_workers=1, threads_per_worker=1, **options).submit(order, 0).result()
"""
CELERY = """
from celery import Celery
from celery.contrib.testing.worker import start_worker
app = Celery(broker="memory://", backend="cache+memory://")
task = app.task(order)
with start_worker(app, perform_ping_check=False, loglevel="INFO", logfile=sys.stderr):
    task.delay(0).get(propagate=False, timeout=60)
"""
LOADER = """
from torch.utils.data import DataLoader
list(DataLoader([0], num_workers=1, collate_fn=order))
"""
SPAWN = """
import torch.multiprocessing
torch.multiprocessing.spawn(order)
"""
SPARK = """
from pyspark.sql import SparkSession
settings = {"spark.ui.enabled": "false", "spark.driver.bindAddress": "127.0.0.1"}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
spark.sparkContext.parallelize([0], 1).map(order).collect()
"""
# The live error must have the fingerprint that its text has.
START = """
import sys, safe_exc
from shop import order
def report(cls, error, frames):
    print(safe_exc.fingerprint(error))
    sys.__excepthook__(cls, error, frames)
sys.excepthook = report
"""


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.parametrize(
    "job",
    [
        pytest.param(DASK, marks=pytest.mark.full, id="dask"),
        pytest.param(CELERY, marks=pytest.mark.full, id="celery"),
        pytest.param(LOADER, marks=pytest.mark.heavy, id="loader"),
        pytest.param(SPAWN, marks=pytest.mark.heavy, id="spawn"),
        pytest.param(SPARK, marks=pytest.mark.heavy, id="spark"),
    ],
)
def test_log_of_a_real_engine(job, switch, tmp_path):
    (tmp_path / "shop.py").write_text(TASK)
    variables = {
        "SAFE_EXC": switch,
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    done = python("-c", START + job, paths=[tmp_path], engine=True, variables=variables)
    assert read(done.stderr) == [("SoldOut", "nut is sold out in Leeds", "7 in order")], done.stderr
    if job is not CELERY:  # Its caller raises nothing.
        got = from_text(done.stderr)
        assert (frame_names(got)[0], fingerprint(got)) == ("<module>", done.stdout.strip())
