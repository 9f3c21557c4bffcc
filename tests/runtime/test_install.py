"""``install()``, and each rule under which it does no harm."""

import copy
import copyreg
import importlib
import io
import pickle
import sys
import threading
import traceback
import warnings
from unittest import mock

import pytest
from failures import Marker, QuotaError, awkward_constructor, classic
from helpers import (
    ExceptionGroup,
    caught,
    elsewhere,
    frame_names,
    isolated,
    printed,
    python,
    raised,
    succeeds,
)

import safe_exc


@pytest.fixture
def installed():
    with safe_exc.install() as installation:
        yield installation


class Job:
    pass


def test_importing_changes_nothing():
    script = """
import copyreg, sys, traceback
state = lambda: (dict(copyreg.dispatch_table), list(sys.meta_path), sys.excepthook)
import re, typing  # These register reducers of their own.
before, loaded = state(), set(sys.modules)
import safe_exc
assert state() == before
safe_exc.install()
new = set(sys.modules) - loaded
assert not {"ray", "tblib", "cloudpickle", "exceptiongroup", "multiprocessing"} & new
"""
    succeeds(python("-c", script))


@isolated
def test_hooks_stay_until_every_installation_is_undone():
    import multiprocessing.pool

    def state():
        wrapper = multiprocessing.pool.ExceptionWithTraceback
        return dict(copyreg.dispatch_table), list(sys.meta_path), dict(vars(wrapper))

    before = state()
    first = safe_exc.install()
    with safe_exc.install() as second:
        assert second.hooks["multiprocessing"] == "hooked"
    second.uninstall()
    assert second.hooks == {}
    assert pickle.loads(pickle.dumps(caught(awkward_constructor))).limit == 5
    first.uninstall()
    assert state() == before


@isolated
def test_uninstall_leaves_what_others_patched_since():
    import multiprocessing.pool

    with safe_exc.install():
        copyreg.pickle(KeyError, BaseException.__reduce__)
        multiprocessing.pool.ExceptionWithTraceback.__reduce__ = theirs = lambda self: "theirs"
    assert copyreg.dispatch_table[KeyError] is BaseException.__reduce__
    assert multiprocessing.pool.ExceptionWithTraceback.__reduce__ is theirs


@isolated
def test_many_threads_install_and_uninstall():
    before, problems = dict(copyreg.dispatch_table), []
    sys.setswitchinterval(1e-5)

    def work():
        for _ in range(15):
            with safe_exc.install():
                exc = caught(classic)
                if printed(pickle.loads(pickle.dumps(exc))) != printed(exc):
                    problems.append(exc)
        problems.append("done")

    threads = [threading.Thread(target=work) for _ in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert problems == ["done"] * 6
    assert dict(copyreg.dispatch_table) == before


@isolated
def test_hook_that_fails_is_reported_once_and_leaves_the_engine_alone():
    import multiprocessing.pool

    wrapper = multiprocessing.pool.ExceptionWithTraceback
    wrapper.__init__ = changed = lambda self, error: None
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        safe_exc.install()
        report = safe_exc.install().hooks
    assert report["multiprocessing"].startswith("failed: multiprocessing.pool: TypeError")
    assert ["multiprocessing" in str(warning.message) for warning in seen] == [True]
    assert wrapper.__init__ is changed


@isolated
def test_library_imported_later_is_hooked_and_keeps_its_own_loader():
    installation = safe_exc.install()
    assert "multiprocessing" not in installation.hooks
    module = importlib.import_module("multiprocessing.pool")
    assert installation.hooks["multiprocessing"] == "hooked"
    assert type(module.__loader__).__name__ == "SourceFileLoader"
    assert pickle.loads(pickle.dumps(installation)).hooks == installation.hooks


@isolated
def test_installing_again_covers_later_classes():
    safe_exc.install()
    late = globals()["Late"] = type("Late", (Exception,), {"__module__": __name__})
    assert pickle.loads(pickle.dumps(raised(late()))).__traceback__ is None
    outer = raised(KeyError(), inner=[raised(late(), lock=threading.Lock())])
    assert frame_names(pickle.loads(pickle.dumps(outer)).inner[0]) == ["caught", "throw"]
    safe_exc.install()
    assert frame_names(pickle.loads(pickle.dumps(raised(late())))) == ["caught", "throw"]


def round_trip_in_order(steps):
    for step in steps:
        importlib.import_module(step).install()
    return printed(pickle.loads(pickle.dumps(caught(classic))))


def test_result_is_the_same_whenever_tblib_is_installed():
    ours, tblib = "safe_exc", "tblib.pickling_support"
    for steps in ([ours], [tblib, ours], [ours, tblib], [tblib, ours, tblib]):
        assert elsewhere(round_trip_in_order, steps) == printed(caught(classic))


@isolated
def test_tblib_installed_meanwhile_takes_over_after_uninstall():
    with safe_exc.install():
        import tblib.pickling_support

        tblib.pickling_support.install()
    assert copyreg.dispatch_table[KeyError] is tblib.pickling_support.pickle_exception


@pytest.mark.usefixtures("installed")
class TestWhileInstalled:
    @pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
    @pytest.mark.parametrize("dumps", [pickle.dumps, pickle._dumps])
    def test_exc_info_and_bare_tracebacks(self, protocol, dumps):
        exc = caught(classic)
        kind, got, tb = pickle.loads(dumps((type(exc), exc, exc.__traceback__), protocol))
        assert kind is LookupError
        assert printed(got) == printed(exc)
        assert traceback.format_tb(tb) == traceback.format_tb(exc.__traceback__)

    @pytest.mark.parametrize("dumps", [pickle.dumps, pickle._dumps])
    def test_identity_and_sharing(self, dumps):
        job = Job()
        job.error = raised(KeyError("k"), job=job)
        job.error.__cause__ = cause = raised(OSError("o"), job=job)
        for first in (job, job.error, cause):
            _, got, got_cause = pickle.loads(dumps([first, job, cause]))
            assert got.error.job is got is got_cause.job
            assert got.error.__cause__.job is got

    def test_short_chain_whose_cause_points_back_at_it(self):
        exc = raised(KeyError("outer"))
        exc.__cause__ = raised(OSError("inner"), wrappers=[exc])
        got = pickle.loads(pickle.dumps(exc))
        assert got.__cause__.wrappers[0] is got

    def test_persistent_id_takes_even_a_value_that_would_not_pickle(self):
        lock, job = threading.Lock(), Job()
        known = {"lock": lock, "job": job}

        class Writer(pickle.Pickler):
            def persistent_id(self, obj):
                return next((name for name, value in known.items() if value is obj), None)

        class Reader(pickle.Unpickler):
            def persistent_load(self, name):
                return known[name]

        file = io.BytesIO()
        Writer(file).dump(raised(KeyError(job), held=[lock]))
        got = Reader(io.BytesIO(file.getvalue())).load()
        assert got.args[0] is job
        assert got.held[0] is lock

    def test_out_of_band_buffers(self):
        buffers, exc = [], raised(KeyError(), block=pickle.PickleBuffer(bytearray(10**6)))
        data = pickle.dumps(exc, 5, buffer_callback=buffers.append)
        assert (len(buffers), len(data) < 2000) == (1, True)
        assert len(memoryview(pickle.loads(data, buffers=buffers).block)) == 10**6

    def test_cloudpickle_still_sends_functions_and_classes_by_value(self):
        import cloudpickle

        class Local(Exception):
            def double(self):
                return 2 * self.callback()

        got = pickle.loads(cloudpickle.dumps(raised(KeyError(raised(Local(), callback=lambda: 4)))))
        assert type(got.args[0]) is Local
        assert got.args[0].double() == 8

    def test_value_that_pickles_its_exception_again_gets_all_of_it(self):
        exc = raised(KeyError("k"))
        exc.__cause__ = cause = caught(classic)
        exc.kept = Repickler(cause)
        assert printed(pickle.loads(pickle.dumps(exc)).kept) == printed(cause)

    def test_abandoned_dump_does_not_affect_the_next(self):
        class Full:
            def write(self, data):
                raise OSError("disk full")

        exc = raised(KeyError(bytes(10**6)))
        exc.__cause__ = caught(classic)
        for file in (Full(), io.BytesIO()):
            try:
                pickle.dump(exc, file)
            except OSError:
                continue
        assert printed(pickle.loads(file.getvalue()).__cause__) == printed(exc.__cause__)

    def test_trials_do_not_nest(self):
        Counted.dumps, exc = 0, None
        for _ in range(50):
            exc = raised(KeyError(), held=Counted(exc))
        pickle.dumps(exc)
        assert 50 <= Counted.dumps <= 100  # At most one trial and one real dump each.

    def test_never_raised_exception_that_plain_pickle_breaks_is_still_mended(self):
        assert pickle.loads(pickle.dumps(QuotaError("a", limit=1))).limit == 1
        assert pickle.loads(pickle.dumps(NameError("m", name="n"))).name == "n"


class Repickler:
    def __init__(self, exc):
        self.exc = exc

    def __reduce__(self):
        return pickle.loads, (pickle.dumps(self.exc),)


class Counted:
    def __init__(self, held):
        self.held = held

    def __reduce__(self):
        Counted.dumps += 1
        return Counted, (self.held,)


@isolated
def test_never_raised_exceptions_pickle_to_the_same_bytes():
    with_state = Marker("m")
    with_state.rows = [Job()]
    samples = [ValueError(1), OSError(2, "a", "b"), with_state, ExceptionGroup("g", [KeyError(1)])]

    def everything():
        return [pickle.dumps(exc, protocol) for exc in samples for protocol in range(6)]

    before = everything()
    safe_exc.install()
    assert everything() == everything() == before


@isolated
def test_copy_gives_what_it_gave():
    def observe():
        exc = raised(Marker([1]), lock=threading.Lock())
        exc.__cause__ = KeyError()
        shallow = copy.copy(exc)
        assert shallow.lock is exc.lock
        del exc.lock
        deep = copy.deepcopy(exc)
        return [
            (c.args, c.args[0] is exc.args[0], c.__cause__, c.__traceback__)
            for c in (shallow, deep)
        ]

    before = observe()
    safe_exc.install()
    assert observe() == before


@isolated
def test_reducer_that_a_library_registered_is_honoured_and_restored():
    def theirs(exc):
        return Marker, exc.args, {"through": "theirs"}

    copyreg.pickle(Marker, theirs)
    with safe_exc.install():
        got = pickle.loads(pickle.dumps(raised(Marker("m"), private=1)))
        assert (vars(got), frame_names(got)) == ({"through": "theirs"}, ["caught", "throw"])
        assert copy.copy(Marker()).through == "theirs"
    assert copyreg.dispatch_table[Marker] is theirs


@pytest.mark.full
@isolated
def test_engines_own_classes_keep_their_own_pickling():
    from billiard.einfo import ExceptionWithTraceback
    from celery.exceptions import Retry
    from distributed import Reschedule
    from ray.exceptions import RayTaskError

    classes = ExceptionWithTraceback, Retry, Reschedule, RayTaskError
    before = [copyreg.dispatch_table.get(cls) for cls in classes]
    safe_exc.install()
    assert [copyreg.dispatch_table.get(cls) for cls in classes] == before


@pytest.mark.full
def test_dill_still_sends_what_it_could(installed):
    import dill

    got = dill.loads(dill.dumps(raised(KeyError(), callback=lambda: 4, rows=(n for n in ()))))
    assert (got.callback(), type(got.rows)) == (4, safe_exc.Placeholder)


@isolated
def test_dumps_has_no_global_effect():
    before = dict(copyreg.dispatch_table), list(sys.meta_path)
    safe_exc.loads(safe_exc.dumps(caught(classic)))
    assert (dict(copyreg.dispatch_table), list(sys.meta_path)) == before


def parse_row(text, password="hunter" + "2x9"):
    return int(text)


@pytest.mark.parametrize("tblib_first", [True, False])
@isolated
def test_tblibs_get_locals_chooses_the_locals(tblib_first):
    from tblib import pickling_support

    def locals_that_arrive(**options):
        with safe_exc.install(**options):
            got = pickle.loads(pickle.dumps(caught(parse_row, "x")))
        return got.__traceback__.tb_next.tb_frame.f_locals

    if not tblib_first:
        safe_exc.install()
    pickling_support.install(get_locals=lambda frame: {**frame.f_locals, "rows": (n for n in "")})
    arrived = locals_that_arrive()
    assert (arrived["text"], type(arrived["rows"])) == ("x", safe_exc.Placeholder)
    redacting = safe_exc.Policy(redact=lambda text: text.replace("hunter", ""))
    assert "hunter" not in repr(locals_that_arrive(policy=redacting))
    assert locals_that_arrive(policy=safe_exc.Policy(locals=False)) == {}


def test_uninstall_puts_back_the_reducer_that_was_there():
    def theirs(exc):
        return ArithmeticError, ("from their reducer",)

    with mock.patch.dict(copyreg.dispatch_table, {ArithmeticError: theirs}):
        with safe_exc.install():
            assert copyreg.dispatch_table[ArithmeticError] is not theirs
        assert copyreg.dispatch_table[ArithmeticError] is theirs


@pytest.mark.parametrize("exclude", ["ray", None, [1]])
def test_exclude_takes_only_names(exclude):
    with pytest.raises(TypeError, match="exclude takes a collection of names"):
        safe_exc.install(exclude=exclude)


def test_exclusion_lasts_as_long_as_its_installation():
    def has_frames():
        return pickle.loads(pickle.dumps(raised(KeyError()))).__traceback__ is not None

    with safe_exc.install() as first:
        with pytest.warns(RuntimeWarning, match="cannot exclude 'rya'"):
            second = safe_exc.install(exclude=["exceptions", "cloudpickle", "rya"])
        with second:
            assert first.hooks["classes in cloudpickle"] == first.hooks["tracebacks"] == "excluded"
            assert not has_frames()
        assert (first.hooks["classes in cloudpickle"], has_frames()) == ("hooked", True)
