"""Temporal by the variable alone, on its real server, which must be on the path."""

import contextlib
import os
import sys
import uuid

import pytest
from helpers import elsewhere, isolated, logged, raised
from jobs import LACKING, OURS, POLICY, TEAM, is_whole
from servers import running, temporal_server

import safe_exc

pytestmark = pytest.mark.heavy
USUAL = "healthy", "awkward", "handled", "in the workflow", "endless"


@contextlib.contextmanager
def worker(variables):
    os.environ["TEST_QUEUE"] = uuid.uuid4().hex
    code = "import temporal_program; temporal_program.serve()"
    with running(sys.executable, "-c", code, env=os.environ | variables):
        yield


@isolated(engine=True, must_be_quiet=True)
def test_temporal(tmp_path):
    import temporal_program

    def call(variables, kinds=USUAL):
        return elsewhere(temporal_program.call, kinds, variables=variables, must_be_quiet=True)

    codec = {"TEST_CODEC": "1"}
    with temporal_server() as port:
        os.environ["TEST_TEMPORAL"] = f"127.0.0.1:{port}"
        with worker(LACKING):
            bare, only_client = call(LACKING), call(OURS)
        with worker(OURS | {"SAFE_EXC_LOG": str(tmp_path)}):
            ours, only_worker = call(OURS, (*USUAL, "cycle", "unprintable", "huge")), call(LACKING)
        with worker(POLICY):
            hidden = call(OURS)
        with worker(OURS | codec):
            encoded = call(OURS | codec, ["awkward"])["awkward"]

    assert "class" not in bare["awkward"]
    for each in only_client, ours, only_worker:
        assert (each["healthy"]["value"], each["awkward"]["attempts"]) == (42, 2)
        assert each["handled"]["value"] == bare["handled"]["value"]
        assert each["endless"] == bare["endless"] == (f"{TEAM} is over 5", "OverQuota")
        for kind in "awkward", "in the workflow":
            assert each[kind]["theirs"] == bare[kind]["theirs"]

    for kind, task in ("awkward", "job"), ("in the workflow", "Billing"):
        assert is_whole(ours[kind])
        assert ours[kind]["labels"]["task"] == task
        assert ours[kind]["id"] in ours[kind]["labels"].values()
        assert b"k123" not in ours[kind]["stored"]
        assert is_whole(hidden[kind], "[team]")
        assert TEAM.encode() not in hidden[kind]["stored"]
    assert (ours["cycle"]["class"], ours["cycle"]["cause"]) == ("OverQuota", "RuntimeError")
    assert ours["unprintable"]["class"] == "Unprintable"
    # The history has the failure twice: as the activity's, and as the workflow's.
    assert (ours["huge"]["limit"], len(ours["huge"]["stored"]) < 220_000) == (5, True)
    counts = logged(tmp_path)
    assert {task for _, task in counts} == {"job", "Billing"}, counts
    assert (counts["Unprintable", "job"], counts["OverQuota", "Billing"]) == (2, 2), counts
    assert is_whole(encoded)
    assert TEAM.encode() not in encoded["stored"]
    assert b"safe_exc" not in encoded["stored"]

    histories = [run[kind]["history"] for run in (bare, ours) for kind in USUAL[:4]]
    for variables in LACKING, OURS:
        assert elsewhere(temporal_program.replay, histories, variables=variables) == 8


@isolated(must_be_quiet=True)
def test_converter_that_hides_a_message_gains_nothing():
    from temporalio import converter
    from temporalio.api.failure.v1 import Failure
    from temporalio.testing import ActivityEnvironment

    class Hiding(converter.DefaultFailureConverter):
        def to_failure(self, exception, payload_converter, failure):
            super().to_failure(exception, payload_converter, failure)
            failure.message = "hidden"

    def stored(cls):
        # An attribute of the task's may have the name of one of Temporal's.
        error, failure = raised(KeyError(TEAM), failure=True), Failure()
        ActivityEnvironment().run(
            cls().to_failure, error, converter.PayloadConverter.default, failure
        )
        return failure.SerializeToString()

    safe_exc.install()
    assert b"as data" in stored(converter.DefaultFailureConverter)
    assert TEAM.encode() not in stored(Hiding)
