"""Libraries that look into a decorated function find what they would without the decorator."""

import asyncio
import inspect
import pickle

import cloudpickle
import pytest
from failures import Marker, classic
from helpers import caught, isolated, python, succeeds, without_safe_exc

from safe_exc import Policy, entrypoint


def every_kind(first, /, second, third=3, *more, only, flag=False, **options):
    return first, second, third, more, only, flag, options


def keywords_alone(*, error, sys=None):
    return error, sys


async def coroutine(rows, limit=2):
    return rows[:limit]


def generator(rows, *, limit=2):
    yield from rows[:limit]


async def async_generator(rows):
    for row in rows:
        yield row


def as_libraries_see_it(func):
    code = func.__code__
    parameters = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    return (
        inspect.getfullargspec(func),
        inspect.signature(func, follow_wrapped=False),
        inspect.getargs(code),
        inspect.getsource(func),
        (*parameters, code.co_name, code.co_filename, code.co_firstlineno),
        (func.__defaults__, func.__kwdefaults__, func.__globals__ is globals()),
    )


@pytest.mark.parametrize(
    "func", [every_kind, keywords_alone, coroutine, generator, async_generator]
)
def test_inspect_cannot_tell_them_apart(func):
    assert as_libraries_see_it(entrypoint(func)) == as_libraries_see_it(func)


def test_arguments_pass_through_and_wrong_ones_get_the_same_error():
    call = (1, 2, 4, 5), {"only": 6, "first": 7}
    assert entrypoint(every_kind)(*call[0], **call[1]) == every_kind(*call[0], **call[1])
    assert entrypoint(keywords_alone)(error=1) == (1, None)
    for func in (every_kind, coroutine, generator):
        assert str(caught(entrypoint(func))) == str(caught(func))


CACHED = """
import joblib, safe_exc

@joblib.Memory("cache", verbose=0).cache
@safe_exc.entrypoint
def price(count):
    return count * {}

print(price(1))
"""


@pytest.mark.full
@pytest.mark.parametrize("has_source", [True, False])
def test_joblib_memory_sees_an_edit(tmp_path, has_source):
    for rate in ("2", "30"):
        (tmp_path / "job.py").write_text(CACHED.format(rate))
        program = ["job.py"] if has_source else ["-c", CACHED.format(rate)]
        assert succeeds(python(*program, cwd=tmp_path)).strip() == rate


@pytest.mark.full
@isolated(engine=True)
def test_celery_still_checks_a_calls_arguments():
    import celery

    task = celery.Celery(broker="memory://").task(entrypoint(keywords_alone))
    with pytest.raises(TypeError, match="error"):
        task.delay()


@pytest.mark.parametrize(
    "use", [lambda x: x[0], iter, next, len, lambda x: 1 in x, lambda x: x.__enter__()]
)
def test_class_has_its_working_special_methods_decorated(use):
    names = "__getitem__", "__iter__", "__next__", "__len__", "__contains__", "__enter__"
    rows = entrypoint(skip=Marker)(type("Rows", (), dict.fromkeys(names, lambda *_: classic())))
    exc = caught(use, rows())
    assert (type(exc), exc.__context__) == (LookupError, None)


def test_iteration_ends_as_it_did():
    @entrypoint
    class Rows:
        def __getitem__(self, index):
            return "ab"[index]

    @entrypoint
    class Empty:
        def __iter__(self):
            return self

        def __next__(self):
            raise StopIteration("the end")

    assert (list(Rows()), list(Empty()), caught(next, Empty()).value) == (["a", "b"], [], "the end")


@pytest.mark.parametrize(
    "options", [{}, {"skip": KeyError, "locals": True}, {"policy": Policy(labels={"run": 1})}]
)
def test_task_sent_by_value_runs_plain_where_safe_exc_is_missing(options):
    @entrypoint(**options)
    def parse(text):
        return int(text)

    @entrypoint(**options)
    async def stream():
        yield 1

    async def first(rows):
        return [row async for row in rows]

    def work(data):
        parse, stream = pickle.loads(data)
        return parse("4"), asyncio.run(first(stream())), type(caught(parse, "x"))

    assert without_safe_exc(cloudpickle.dumps((parse, stream)), work) == (4, [1], ValueError)


@pytest.mark.parametrize("policy", [Policy(redact=str.upper), Policy(attributes=False)])
def test_task_whose_policy_hides_something_does_not_load_there(policy):
    data = cloudpickle.dumps(entrypoint(policy=policy)(lambda: None))
    with pytest.raises(ImportError, match="safe_exc"):
        without_safe_exc(data)
