import asyncio
import concurrent.futures
import contextlib
import inspect
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
from failures import Marker, classic
from helpers import caught, frame_names, isolated, throw

import safe_exc
from safe_exc import entrypoint


def function(a: int, /, b: str = "b", *, c: float = 1.0) -> None:
    """Documented."""
    classic()


async def coroutine():
    classic()


def generator():
    yield classic()


async def async_generator():
    yield classic()


@entrypoint(skip=Marker)
def decorated():
    classic()


DRIVERS = {
    function: lambda func: func(1),
    coroutine: lambda func: func().send(None),
    generator: lambda func: next(func()),
    async_generator: lambda func: func().asend(None).send(None),
}
KINDS = (
    inspect.isfunction,
    inspect.iscoroutinefunction,
    inspect.isgeneratorfunction,
    inspect.isasyncgenfunction,
)


@pytest.mark.parametrize("func", DRIVERS)
def test_each_kind_stays_its_kind_and_raises_the_copy(func):
    wrapped = entrypoint(skip=Marker)(func)
    assert [is_kind(wrapped) for is_kind in KINDS] == [is_kind(func) for is_kind in KINDS]
    assert inspect.signature(wrapped) == inspect.signature(func)
    assert (wrapped.__qualname__, wrapped.__doc__) == (func.__qualname__, func.__doc__)
    exc = caught(DRIVERS[func], wrapped)
    assert (type(exc), type(exc.__cause__), exc.__context__) == (LookupError, ValueError, None)
    if sys.version_info >= (3, 11):
        assert frame_names(exc) == frame_names(caught(DRIVERS[func], func))


def test_decorated_function_pickles_by_name_and_by_value():
    import cloudpickle

    assert pickle.loads(pickle.dumps(decorated)) is decorated
    by_value = pickle.loads(cloudpickle.dumps(entrypoint(skip=Marker)(lambda: classic())))
    assert caught(by_value).__context__ is None


def test_context_is_as_it_was_even_inside_the_callers_handler():
    @entrypoint
    def work():
        try:
            {}["inner"]
        except KeyError:
            raise OSError("outer")

    try:
        raise EOFError("the caller's")
    except EOFError:
        exc = caught(work)
    assert (type(exc.__context__), type(exc.__context__.__context__)) == (KeyError, EOFError)
    assert not exc.__suppress_context__


@pytest.mark.parametrize(
    "cls",
    [
        KeyboardInterrupt,
        SystemExit,
        GeneratorExit,
        asyncio.CancelledError,
        concurrent.futures.CancelledError,
    ],
)
def test_control_flow_passes_untouched(cls):
    exc = cls()
    assert caught(entrypoint(throw), exc) is exc


def test_send_throw_close_and_return_reach_the_generator():
    seen = []

    @entrypoint
    def talk():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            yield "thrown"
        finally:
            seen.append("closed")
        return "result"

    first, second = talk(), talk()
    assert [next(first), first.send("sent"), first.throw(KeyError())] == [1, 2, "thrown"]
    assert caught(next, first).value == "result"
    next(second)
    second.close()
    assert seen == ["sent", "closed", "closed"]


def test_asend_athrow_and_aclose_reach_the_async_generator():
    seen, unfinished = [], []

    @entrypoint
    async def talk():
        try:
            seen.append((yield 1))
            yield 2
        except KeyError:
            yield "thrown"
        finally:
            await asyncio.sleep(0)
            seen.append("closed")

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, problem: seen.append(problem))
        first = talk()
        replies = [await anext(first), await first.asend("sent"), await first.athrow(KeyError())]
        await first.aclose()
        unfinished.append(talk())  # Left for the loop to close as it shuts down.
        await anext(unfinished[0])
        return replies, [n async for n in talk()]

    assert asyncio.run(main()) == ([1, 2, "thrown"], [1, 2])
    assert seen == ["sent", "closed", None, "closed", "closed"]


def test_works_beneath_contextmanager():
    @contextlib.contextmanager
    @entrypoint
    def managed():
        yield

    with pytest.raises(KeyError, match="inside"), managed():
        raise KeyError("inside")


def test_class_has_its_public_methods_decorated():
    class Base:
        def inherited(self):
            classic()

    @entrypoint(skip=Marker)
    class Worker(Base):
        size = property(lambda self: 3)

        def method(self):
            classic()

        def __call__(self):
            classic()

        static = staticmethod(classic)

        @classmethod
        def bound(cls):
            classic()

        def _private(self):
            classic()

    worker = Worker()
    for method in (worker.method, worker, worker.static, Worker.bound, worker.inherited):
        assert caught(method).__context__ is None
    for method in (worker._private, Base().inherited):
        assert type(caught(method).__context__) is Marker
    assert worker.size == 3


@isolated
def test_failure_hooks_the_engines_for_good_and_leaves_plain_pickle_alone():
    exc = caught(int, "x")
    bare = pickle.dumps(exc)
    entrypoint(lambda: None)()
    assert pickle.loads(ForkingPickler.dumps(exc)).__traceback__ is None
    caught(entrypoint(throw), KeyError())
    safe_exc.install().uninstall()
    assert pickle.loads(ForkingPickler.dumps(exc)).__traceback__ is not None
    assert pickle.dumps(exc) == bare


def test_something_that_cannot_be_called_is_refused():
    with pytest.raises(TypeError, match="NoneType"):
        entrypoint(None)


def test_exception_class_in_place_of_the_function_is_refused():
    with pytest.raises(TypeError, match="skip=Marker"):
        entrypoint(Marker)


@pytest.mark.full
@isolated
def test_engines_task_objects_are_refused_with_the_right_order():
    import celery
    import dask
    import ray

    actor = type("Actor", (), {"run": lambda self: None})
    app = celery.Celery()
    makers = ray.remote, app.task, celery.shared_task, dask.delayed
    for task in (ray.remote(actor), *(make(function) for make in makers)):
        with pytest.raises(TypeError, match=r"@ray\.remote.*\n +@safe_exc\.entrypoint"):
            entrypoint(task)
