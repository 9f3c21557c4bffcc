"""Several failures in one plain pickle: each stands alone, and the work stays linear."""

import gc
import io
import pickle
import threading
import weakref

import cloudpickle
import pytest
from helpers import ExceptionGroup, installed_pickle, isolated, raised, without_safe_exc

import safe_exc


class Row:
    reductions = 0

    def __init__(self, **fields):
        vars(self).update(fields)

    def __reduce__(self):
        Row.reductions += 1
        return Row, (), vars(self)


class Reduces(Exception):
    def __reduce__(self):
        return Reduces, self.args, vars(self)


def failure(cause=None, cls=ValueError, **attributes):
    exc = raised(cls("bad row"), **attributes)
    exc.__cause__ = cause
    return exc


def wrapping(cause, **attributes):
    return failure(cause, orig=cause, **attributes)


def grouping(*members):
    return raised(ExceptionGroup("batch", [each for each in members if each is not None]))


# Each makes one failure from the value that all share, and from the failure before it.
SHAPES = {
    "value": lambda rows, _: failure(rows=rows),
    "value beside a lock": lambda rows, _: failure(rows=rows, lock=threading.Lock()),
    "own reducer": lambda rows, _: failure(cls=Reduces, rows=rows),
    "value of a cause": lambda rows, _: failure(failure(rows=rows)),
    "deep in a cause": lambda rows, _: failure(failure(job=Row(rows=rows), bad=(n for n in ()))),
    "held cause": lambda rows, _: wrapping(failure(), rows=rows),
    "group": lambda rows, _: grouping(failure(rows=rows)),
    "retry": lambda rows, last: failure(last, rows=rows),
    "retry that holds the last": lambda rows, last: wrapping(last, rows=rows),
    "nested value": lambda rows, last: failure(rows=rows, last=last),
    "nested group": lambda rows, last: grouping(failure(rows=rows), last),
}


def cost_of(make, count, step, dumps):
    rows, failures = [Row() for _ in range(count)], [None]
    for _ in range(count):
        failures.append(make(rows, failures[-1]))
    Row.reductions = 0
    data = dumps(failures[1:][::step])
    reductions, got = Row.reductions, pickle.loads(data)
    assert [type(each) for each in got] == [type(each) for each in failures[1:]]
    assert all(each.__traceback__ for each in got)
    return len(data), reductions


@pytest.mark.parametrize("make", SHAPES.values(), ids=list(SHAPES))
@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps], ids=["pickle", "cloudpickle"])
def test_size_and_reductions_grow_linearly(make, step, dumps):
    with safe_exc.install():
        few, many = (cost_of(make, count, step, dumps) for count in (40, 160))
    assert many[0] < 4.5 * few[0]
    assert many[1] < 4.5 * few[1]


@isolated(variables={"SAFE_EXC": "1"})
def test_printed_chains_grow_linearly_too():
    few, many = (cost_of(SHAPES["retry"], count, 1, cloudpickle.dumps) for count in (40, 160))
    assert many[0] < 4.5 * few[0]


@pytest.mark.parametrize("step", [1, -1])
def test_each_retry_has_its_whole_chain(step):
    retries = [failure(number=0)]
    for number in range(1, 50):
        retries.append(failure(retries[-1], number=number, job=Row()))
    for got in pickle.loads(installed_pickle(retries[::step])):
        numbers = [got.number]
        while (got := got.__cause__) is not None:
            numbers.append(got.number)
        assert numbers == list(range(numbers[0], -1, -1))


def test_held_cause_is_one_object_even_if_an_earlier_failure_attached_it():
    cause = failure(job=Row())
    _, got = pickle.loads(installed_pickle([failure(cause), wrapping(cause)]))
    assert got.orig is got.__cause__


def test_receiver_without_us_gets_a_member_that_came_earlier():
    for first in (lambda member: member, failure):
        member = failure(job=Row())
        _, group = without_safe_exc(installed_pickle([first(member), grouping(member)]))
        assert type(group.exceptions[0].job) is Row


def test_members_keep_what_they_share_with_the_rest_of_the_pickle():
    job = Row()
    got_job, group = pickle.loads(installed_pickle([job, grouping(failure(job=job))]))
    assert group.exceptions[0].job is got_job


@pytest.mark.parametrize("is_in_sight", [True, False])
def test_two_live_picklers_share_nothing(is_in_sight):
    first = failure(failure(job=Row()), job=Row())
    files = io.BytesIO(), io.BytesIO()
    picklers = [pickle.Pickler(file) for file in files]
    with safe_exc.install():
        for pickler, exc in zip(picklers, (first, failure(first)), strict=True):
            pickler.dump(exc) if is_in_sight else list(map([pickler][0].dump, [exc]))
    assert type(pickle.loads(files[1].getvalue()).__cause__.__cause__.job) is Row


def test_what_we_remember_dies_with_the_pickler():
    exc = wrapping(failure(failure()), lock=threading.Lock())
    exc.job, exc.__cause__.__cause__.job = Row(), Row()
    jobs = [weakref.ref(each.job) for each in (exc, exc.__cause__.__cause__)]
    gc.disable()
    try:
        installed_pickle(exc)
        del exc.job, exc.__cause__.__cause__.job
        assert [job() for job in jobs] == [None, None]
    finally:
        gc.enable()


def test_pickler_out_of_sight_lends_nothing_to_a_plain_dump():
    pickler = pickle.Pickler(io.BytesIO())
    with safe_exc.install():
        list(map([pickler][0].dump, [failure(job=Row())]))
        data = pickle.dumps(failure(rows=(n for n in ())))
    assert pickle.loads(data).rows.type_name == "generator"


class Repickles:
    def __init__(self, exc):
        self.exc = exc

    def __reduce__(self):
        return pickle.loads, (pickle.dumps(self.exc),)


def test_stand_ins_in_two_dumps_at_once_share_nothing():
    class Local(Exception):
        pass

    def stand_in(cause=None, **attributes):
        exc = safe_exc.loads(safe_exc.dumps(failure(cls=Local)))
        vars(exc).update(attributes)
        exc.__cause__ = cause
        return exc

    first = stand_in(rows=(n for n in ()))
    _, inner = pickle.loads(pickle.dumps([first, Repickles(stand_in(first))]))
    assert inner.__cause__.rows.type_name == "generator"
