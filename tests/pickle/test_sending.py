"""What sending costs: how often the user's code runs, and how the work grows."""

import dataclasses
import multiprocessing
import pickle
import threading
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import pytest
from helpers import isolated, raised, through_dumps

import safe_exc
from safe_exc import integrations


class Counting:
    reprs = reductions = 0

    def __init__(self, **fields):
        vars(self).update(fields)

    def __repr__(self):
        Counting.reprs += 1
        return "<counting>"

    def __reduce__(self):
        Counting.reductions += 1
        return Counting, (), vars(self)


@pytest.fixture(autouse=True)
def _count_from_zero():
    Counting.reprs = Counting.reductions = 0


def through_an_engine(exc):
    return pickle.loads(pickle.dumps(integrations.wrap(exc)))


WHOLE_MESSAGE = pytest.mark.parametrize("send", [through_dumps, through_an_engine])


@WHOLE_MESSAGE
def test_healthy_value_is_reduced_once_and_never_printed(send):
    exc = raised(ValueError(Counting(n=1)), rows=[Counting(n=2)])
    exc.__cause__ = raised(KeyError("k"), row=Counting(n=3))
    got = send(exc)
    assert (got.args[0].n, got.rows[0].n, got.__cause__.row.n) == (1, 2, 3)
    assert (Counting.reductions, Counting.reprs) == (3, 0)


def test_plain_pickle_takes_no_repr_either():
    pickle.dumps(safe_exc.sanitize(raised(ValueError("bad rows"), rows=Counting())))
    assert Counting.reprs == 0


@WHOLE_MESSAGE
@pytest.mark.parametrize("size", [50, 500])
def test_blame_reduces_each_object_a_few_times_despite_back_references(send, size):
    job = Counting(tasks=[])
    job.tasks += [Counting(job=job) for _ in range(size)]
    job.rows = (row for row in ())
    got = send(raised(RuntimeError(), job=job)).job
    assert (got.tasks[-1].job, got.rows.type_name) == (got, "generator")
    assert Counting.reductions <= 4 * (size + 1)


def test_what_many_exceptions_share_is_judged_once_in_one_pickle():
    batch = [Counting(n=n) for n in range(10)]
    errors = [raised(ValueError(n), batch=batch) for n in range(200)]
    with safe_exc.install():
        got = pickle.loads(pickle.dumps(errors))
    assert got[0].batch is got[-1].batch
    assert Counting.reductions == 2 * len(batch)  # One trial, and the real dump.


@dataclasses.dataclass
class Step:
    needs: list


def test_repr_of_a_replaced_part_is_bounded():
    plan = Step([Counting()])
    for _ in range(40):
        plan = Step([plan, plan])

    class Local:
        def __repr__(self):
            return repr(plan)

    value = Local()
    value.plan = plan
    assert type(through_dumps(raised(ValueError(), value=value)).value) is safe_exc.Placeholder
    assert Counting.reprs == 0


def test_dumps_holds_one_copy_of_a_large_value():
    exc = raised(ValueError("bad chunk"), chunk=bytes(20 << 20), owner=Counting())
    tracemalloc.start()
    try:
        safe_exc.dumps(exc)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * len(exc.chunk)
    finally:
        tracemalloc.stop()


def fail_with_no_memory_to_spare(make_other):
    chunk = bytes(50 << 20)
    import resource

    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) << 10 for line in status if "VmData" in line)
    ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (used + (20 << 20), ceiling))
    raise raised(ValueError("bad chunk"), chunk=chunk, row=7, other=make_other())


@pytest.mark.posix("limit on memory")
@pytest.mark.parametrize("make_other", [str, threading.Event], ids=["plain data", "an object"])
@isolated
def test_worker_without_memory_sends_the_rest(make_other):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), safe_exc.install) as pool:
        got = pool.submit(fail_with_no_memory_to_spare, make_other).exception(60)
        assert (type(got), got.row, got.chunk.type_name) == (ValueError, 7, "bytes")
        assert pool.submit(int, "1").result(60) == 1
