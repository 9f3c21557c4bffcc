"""What ``max_bytes`` costs."""

import os
import pickle
import socket
from multiprocessing.reduction import ForkingPickler

import pytest
from helpers import isolated, raised
from sending import ROUTES

import safe_exc
from safe_exc import Policy


class Row:
    times_pickled = 0

    def __init__(self, batch, text):
        self.batch, self.text = batch, text

    def __getstate__(self):
        Row.times_pickled += 1
        return vars(self)


@pytest.mark.parametrize("route", ["dumps", "parcel", "pickle"])
def test_work_grows_no_faster_than_the_failure(route):
    """Each row leads to all the others, so measuring them one by one would be quadratic."""

    def work(size):
        batch, Row.times_pickled = [], 0
        batch += [Row(batch, f"{n:0300}") for n in range(size)]
        data = ROUTES[route][0](raised(ValueError("bad rows", *batch)), Policy(max_bytes=20_000))
        assert len(data) <= 20_000
        return Row.times_pickled

    assert 0 < work(1200) < 16 * work(150)


@pytest.mark.posix("/dev/fd")
@pytest.mark.parametrize("limit", [1000, 10_000])
@isolated
def test_no_descriptor_stays_open(limit):
    def send():
        with socket.socket(socket.AF_UNIX) as wire:
            exc = raised(ConnectionError("reset"), wire=wire, body="x" * 50_000)
            got = pickle.loads(ForkingPickler.dumps(exc))
        assert isinstance(getattr(got, "wire", None), socket.socket) == (limit > 1000)
        if limit > 1000:
            got.wire.close()
        return len(os.listdir("/dev/fd"))

    safe_exc.install(policy=Policy(max_bytes=limit))
    counts = [send() for _ in range(21)]
    assert (
        counts[-1] - counts[0] < 5
    )  # The thread that hands one over closes its own a little later.


def test_long_notes_are_shortened_and_keep_their_start():
    exc = raised(ValueError("m"), __notes__=["in batch 7: " + "x" * 50_000, "on retry 2"])
    data = safe_exc.dumps(exc, policy=Policy(max_bytes=5000))
    long, short = safe_exc.loads(data).__notes__[:2]
    assert (len(data) <= 5000, long[:15], short) == (True, "in batch 7: xxx", "on retry 2")


def test_note_says_that_attributes_were_cut():
    exc = raised(ValueError("m"), **{f"field_{n}": n for n in range(1000)})
    got = safe_exc.loads(safe_exc.dumps(exc, policy=Policy(max_bytes=1500)))
    assert (hasattr(got, "field_0"), "attributes" in got.__notes__[-1]) == (False, True)
