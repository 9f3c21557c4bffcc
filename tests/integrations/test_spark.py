"""A real local Spark. A failure ends its Python worker, so one session can try several modes."""

import difflib
import importlib
import os
import re
import sys
import traceback

import pytest
from failures import QuotaError, awkward_constructor, classic, frozen
from helpers import caught, frame_names, isolated, python, succeeds, text_of
from modes import hide, leak

import safe_exc
from safe_exc import Policy

pytestmark = pytest.mark.heavy

SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.log.level": "OFF",
}


def local_spark(connect=False):
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = importlib.import_module("pyspark.sql").SparkSession.builder
    builder = builder.remote("local[1]") if connect else builder.master("local[1]")
    return builder.config(map=SETTINGS).getOrCreate()


def by_udf(spark, fail):
    from pyspark.sql.functions import udf

    return caught(spark.range(1).select(udf(lambda _: fail(), "long")("id")).collect)


def by_pandas_udf(spark, fail):
    from pyspark.sql.functions import pandas_udf

    return caught(spark.range(1).select(pandas_udf(lambda _: fail(), "long")("id")).toPandas)


def by_map_in_pandas(spark, fail):
    rows = spark.range(1).mapInPandas(lambda batches: (fail() for _ in batches), "id long")
    return caught(list, rows.toLocalIterator())


def by_rdd(spark, fail):
    return caught(spark.sparkContext.parallelize([1], 1).map(lambda _: fail()).collect)


def assert_whole(error):
    got = error.__cause__
    assert (type(got), type(got.__cause__)) == (LookupError, ValueError), text_of(error)
    assert (frame_names(got)[0], frame_names(got)[-1]) == ("<worker>", "classic")
    assert safe_exc.origin(got).labels["partition"] == 0
    assert "safe_exc:" not in str(error) + text_of(error)


def break_our_hook():
    sys.modules["safe_exc._integrations.spark"]._labels = None
    classic()


def undecodable():
    raise FileNotFoundError("no caf\udce9.csv")


def by_analyze(spark, fail):
    from pyspark.sql.functions import udtf

    class Table:
        @staticmethod
        def analyze():
            fail()

        def eval(self): ...

    return caught(lambda: udtf(Table)().collect())


def by_data_source(spark, fail):
    from pyspark.sql.datasource import DataSource

    class Source(DataSource):
        def schema(self):
            fail()

    spark.dataSource.register(Source)
    return caught(spark.read.format("Source").load)


@pytest.mark.floor
@isolated(engine=True, must_be_quiet=True)
def test_beside_bare_spark():
    spark = local_spark()
    ways = by_udf, by_pandas_udf, by_map_in_pandas, by_rdd
    bare = [way(spark, classic) for way in ways]
    assert {type(error).__name__ for error in bare} == {"PythonException", "Py4JJavaError"}
    assert [error.__cause__ for error in bare] == [None] * 4

    with safe_exc.install():
        errors = [way(spark, classic) for way in ways]
        for error, before in zip(errors, bare, strict=True):
            assert type(error) is type(before)
            assert_whole(error)
        for n in 0, 3:  # Older versions name the stage and the task.
            ours, theirs = (re.sub(r"\d+", "", str(each[n])) for each in (errors, bare))
            assert ours == theirs, "\n".join(difflib.ndiff(ours.split("\n"), theirs.split("\n")))
        assert "pyspark" not in text_of(errors[0].__cause__), "a UDF's traceback hides Spark's own"
        assert type(by_rdd(spark, frozen).__cause__) is type(caught(frozen))
        assert str(by_rdd(spark, undecodable).__cause__) == "no caf\udce9.csv"
        error = by_rdd(spark, break_our_hook)
        assert (error.__cause__, "LookupError: no such shard" in str(error)) == (None, True)
        assert spark.sparkContext.parallelize([1, 2], 1).map(str).collect() == ["1", "2"]
        assert caught(spark.sql, "SELECT absent").__cause__ is None

        with safe_exc.install(policy=Policy(redact=hide)):
            error = by_udf(spark, leak)
        assert str(error.__cause__) == "ann gave ***"
        assert "pw1" not in repr(vars(error))

        if int(spark.version.partition(".")[0]) >= 4:
            with safe_exc.install(policy=Policy(redact=hide)):
                for error in by_analyze(spark, leak), by_data_source(spark, leak):
                    assert str(error.__cause__) == "ann gave ***"
                    assert "pw1" not in repr(vars(error))
            spark.conf.set("spark.sql.execution.pyspark.udf.hideTraceback.enabled", "true")
            assert frame_names(by_udf(spark, classic).__cause__) == []

    assert by_rdd(spark, safe_exc.entrypoint(awkward_constructor)).__cause__.limit == 5


@isolated(engine=True, must_be_quiet=True)
def test_spark_connect_and_a_notebook_cell():
    from IPython.core.interactiveshell import InteractiveShell

    safe_exc.install()
    spark = local_spark(connect=True)
    for way in by_udf, by_map_in_pandas:
        assert_whole(way(spark, classic))
    assert isinstance(by_pandas_udf(spark, awkward_constructor).__cause__, QuotaError)
    shell = InteractiveShell.instance()
    shell.run_cell("def score():\n    return 100 / 0\n", store_history=True)
    got = by_udf(spark, shell.user_ns["score"]).__cause__
    assert traceback.extract_tb(got.__traceback__)[-1].line == "return 100 / 0"


DRIVER = """
import os, sys
os.environ.update(SAFE_EXC="1")  # Too late for this process, but the executors inherit it.
from pyspark.sql import SparkSession
builder = SparkSession.builder.master("local[1]").config(map={settings})
try:
    builder.getOrCreate().sparkContext.parallelize([0], 1).map(lambda n: 1 / n).collect()
except Exception as error:
    print("safe_exc" in sys.modules, error)
"""


@pytest.mark.floor
def test_executors_that_start_with_python_m_and_a_driver_without_us():
    settings = {**SETTINGS, "spark.python.use.daemon": "false"}
    variables = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    code = DRIVER.format(settings=settings)
    text = succeeds(python("-c", code, engine=True, variables=variables))
    assert (text[:5], "\nZeroDivisionError: division by zero\n" in text) == ("False", True)
    assert text.count("[safe_exc: ") == text.count(
        "\nZeroDivisionError: "
    )  # The JVM may repeat it.
    assert type(safe_exc.integrations.unpack_text(text)[0]) is ZeroDivisionError
