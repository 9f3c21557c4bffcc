"""What ``Patch.around`` promises, with a fault put at each point of a hook."""

import contextlib
import importlib
import sys
import types
import warnings

import pytest
from helpers import caught, frame_names, isolated, raised, through_dumps

import safe_exc
from safe_exc.integrations import Patch, hook


def passes(original):
    return original()


def fails_before(original):
    raise NameError("the hook's")


def fails_after(original):
    original()
    raise NameError("the hook's")


def fails_while_handling(original):
    try:
        return original()
    except BaseException as error:
        raise NameError("the hook's") from error


def fails_finally(original):
    try:
        return original()
    finally:
        raise NameError("the hook's")


def swallows_and_then_fails(original):
    with contextlib.suppress(BaseException):
        original()
    raise NameError("the hook's")


def lacks_a_parameter():
    pass


FAULTY = [fails_before, fails_after, fails_finally, swallows_and_then_fails, lacks_a_parameter]
HOOKS = [passes, fails_while_handling, *FAULTY]


def hooked(body, our_hook):
    calls = []

    def work():
        calls.append(None)
        return body()

    library = types.SimpleNamespace(work=work)
    Patch().around(library, "work", our_hook)
    return library.work, calls


@pytest.mark.parametrize("our_hook", FAULTY)
def test_result_reaches_the_caller_from_one_call(our_hook):
    work, calls = hooked(lambda: "done", our_hook)
    with pytest.warns(RuntimeWarning, match="left work to run by itself"):
        assert (work(), len(calls)) == ("done", 1)


@pytest.mark.filterwarnings("ignore:safe_exc left")
@pytest.mark.parametrize("our_hook", HOOKS)
@pytest.mark.parametrize("cls", [ValueError, SystemExit, KeyboardInterrupt, StopIteration])
def test_error_reaches_the_caller_from_one_call_as_it_was_raised(our_hook, cls):
    error = cls()

    def body():
        raise error

    work, calls = hooked(body, our_hook)
    assert (caught(work), len(calls), error.__context__) == (error, 1, None)
    assert frame_names(error)[-2:] == ["work", "body"]
    assert our_hook.__name__ not in frame_names(error)


@pytest.mark.parametrize("our_hook", FAULTY)
def test_warning_that_is_an_error_does_not_take_the_results_place(our_hook):
    work, calls = hooked(lambda: "done", our_hook)
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("error")
        assert (work(), len(calls)) == ("done", 1)
    assert ["safe_exc left work" in str(each.message) for each in shown] == [True]


def test_hook_may_raise_a_failure_that_was_received():
    failure = through_dumps(raised(KeyError()))

    def raise_it(original):
        raise failure

    work, calls = hooked(lambda: None, raise_it)
    assert (caught(work), calls) == (failure, [])


@pytest.mark.filterwarnings("ignore:safe_exc left")
@pytest.mark.parametrize("is_faulty", [False, True])
@pytest.mark.parametrize("name", ["method", "bound", "static", "builtin", "fromkeys"])
def test_each_kind_of_method_binds_as_it_did(name, is_faulty):
    class Base(dict):
        def method(self, text):
            return type(self), text

        bound = classmethod(lambda cls, text: (cls, text))
        static = staticmethod(lambda text: text)
        builtin = len

    class Child(Base): ...

    def results():
        owners = [Base(), Child()] + ([] if name == "method" else [Base, Child])
        values = [getattr(owner, name)("ab") for owner in owners]
        return [(type(value), value) for value in values]

    seen, bare = [], results()

    def our_hook(original, *args):
        seen.append(args[-1])
        return [][0] if is_faulty else original(*args)

    Patch().around(Base, name, our_hook)
    assert (results(), seen) == (bare, ["ab"] * len(bare))


@isolated
def test_name_of_a_hook_is_only_text():
    sys.modules["library"] = types.ModuleType("library")
    hook("library {0} %s", "library")(lambda module, patch: module.absent)
    with pytest.warns(RuntimeWarning, match=r"library \{0\} %s"):
        safe_exc.install()


@pytest.mark.parametrize("name", ["test_cloudpickle", "mycloudpickle"])
def test_module_that_is_only_named_like_cloudpickle_is_not_hooked(name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with safe_exc.install() as installation:
        importlib.import_module(name)
        del sys.modules[name]
        assert name not in str(installation.hooks)
