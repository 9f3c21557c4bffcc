"""Try a project's functions and exception classes, for its CI."""

import contextlib
import functools
import importlib
import inspect
import json
import os
import pickle
import pkgutil
import subprocess
import sys
import tempfile
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._diagnose.report import Culprit, diagnose
from .._model.classes import is_exception_class
from .._model.engines import task_body
from .._util.attempt import Caught, attempt, or_else, shorten
from .._util.text import name_of

_FRESH_ADVICE = "Define each class that it uses at the top level of a module that workers import."


class _Report:
    def __init__(self) -> None:
        self.pickler: str | None = None
        self.tried: list[str] = []
        self.findings: list[tuple[str, Culprit]] = []
        self.not_tried: dict[str, str] = {}
        self.errors: dict[str, str] = {}
        # Each object that passed in this process, with its pickle.
        self.to_load: dict[str, tuple[object, bytes]] = {}

    def load(self, target: str, find: Callable[[], Any]) -> Any:
        try:
            return find()
        except (Exception, SystemExit) as error:
            self.errors[target] = Caught(error).reason
            return None

    def as_json(self) -> str:
        findings = [
            {"target": name, **vars(culprit), "type": name_of(culprit.type)}
            for name, culprit in self.findings
        ]
        not_tried, errors = (
            [{"target": name, "reason": reason} for name, reason in entries.items()]
            for entries in (self.not_tried, self.errors)
        )
        report = {"pickler": self.pickler, "tried": self.tried, "findings": findings}
        return json.dumps({**report, "not_tried": not_tried, "errors": errors}, indent=2)

    def as_text(self) -> str:
        lines = [f"{name}: {culprit}\n" for name, culprit in self.findings]
        lines += [f"could not try {name}: {reason}" for name, reason in self.not_tried.items()]
        counts = f"{len(self.tried)} tried, {len(self.not_tried)} not tried"
        return "\n".join([*lines, f"{counts}, {len(self.findings)} found"])


def check(targets: list[str], pickler_name: str | None, *, as_json: bool) -> int:
    report, out = _Report(), sys.stdout
    with _output_to_stderr():
        found = {name: obj for target in targets for name, obj in _objects(target, report)}
        if pickler_name is None:
            pickler = _default_pickler()
        else:
            pickler = report.load(f"--pickler {pickler_name}", lambda: _pickler(pickler_name))
        report.pickler = None if pickler is None else pickler.__name__
        for name, obj in found.items() if pickler or not pickler_name else ():
            _try(name, obj, pickler, report)
        _try_in_a_fresh_process(report)
    print(report.as_json() if as_json else report.as_text(), file=out, flush=True)
    for target, reason in report.errors.items():
        print(f"safe_exc check: cannot import {target}: {reason}", file=sys.stderr)
    return 2 if report.errors else int(bool(report.findings))


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """By descriptor, since replacing ``sys.stdout`` would change what pickles."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.__stdout__):
            or_else(None, lambda s: s.flush(), stream)
        os.dup2(saved, 1)
        os.close(saved)


def _pickler(name: str) -> types.ModuleType:
    module = importlib.import_module(name)
    diagnose(None, pickler=module)  # Raises for a module that is not a pickler.
    return module


def _default_pickler() -> types.ModuleType | None:
    names = ["cloudpickle", "ray.cloudpickle"]
    modules = (or_else(None, _pickler, n) for n in (names[::-1] if "ray" in sys.modules else names))
    return next(filter(None, modules), None)


def _objects(target: str, report: _Report) -> Iterator[tuple[str, object]]:
    module_name, _, name = target.partition(":")
    module = report.load(target, lambda: importlib.import_module(module_name))
    if module is None:
        return
    if name:
        found = report.load(target, lambda: [functools.reduce(getattr, name.split("."), module)])
        for obj in found or ():
            yield from _named(target, obj)
        return
    for key, obj in list(vars(module).items()):
        body = or_else(None, _body, obj)
        if body is not None and getattr(body, "__module__", None) == module.__name__:
            yield f"{module_name}:{key}", body
    for child in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if child.name != "__main__":  # Importing it would run the program.
            yield from _objects(f"{module_name}.{child.name}", report)


def _named(target: str, obj: object) -> Iterator[tuple[str, object]]:
    body = or_else(None, _body, obj)
    if body is None and isinstance(obj, type):
        methods = {key: or_else(None, _body, member) for key, member in vars(obj).items()}
        yield from ((f"{target}.{key}", method) for key, method in methods.items() if method)
    else:
        yield target, obj if body is None else body


def _body(obj: Any) -> object | None:
    """The function, actor class or exception class that `obj` is, or wraps."""
    if is_exception_class(obj) or type(obj) is types.FunctionType:
        return obj
    body = task_body(obj)
    if body is None and not isinstance(obj, (type, types.ModuleType)):
        body = vars(obj).get("__wrapped__")
    return getattr(body, "__func__", body)


def _try(name: str, obj: Any, pickler: types.ModuleType | None, report: _Report) -> None:
    if is_exception_class(obj):
        obj = sample_instance(obj)
        if isinstance(obj, Caught):
            report.not_tried[name] = f"no guess at its arguments worked ({obj.reason})"
            return
    elif isinstance(obj, (type, types.FunctionType)) and pickler is None:
        report.not_tried[name] = "shipping by value needs cloudpickle or Ray installed"
        return
    elif type(obj) is types.FunctionType and pickler is not pickle:
        obj = _unnamed_copy(obj)
    report.tried.append(name)
    culprits = diagnose(obj, pickler=pickler)
    report.findings += ((name, culprit) for culprit in culprits)
    if not culprits and (data := or_else(None, (pickler or pickle).dumps, obj)) is not None:
        report.to_load[name] = obj, data


def _try_in_a_fresh_process(report: _Report) -> None:
    problems = load_elsewhere([data for _, data in report.to_load.values()])
    for (name, (obj, _)), problem in zip(report.to_load.items(), problems, strict=True):
        if problem is not None:
            path = name.rpartition(":")[2]
            reason = f"it fails to load in a fresh process ({shorten(problem)})"
            report.findings.append((name, Culprit(path, type(obj), reason, _FRESH_ADVICE)))


def _unnamed_copy(func: types.FunctionType) -> types.FunctionType:
    """Like a function under ``@ray.remote``, it is not found by its name, so it goes by value."""
    copy = types.FunctionType(
        func.__code__, func.__globals__, func.__name__, func.__defaults__, func.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = func.__kwdefaults__, func.__qualname__
    copy.__module__ = func.__module__
    vars(copy).update(vars(func))
    return copy


# SAMPLE ARGUMENTS
#
# Guess arguments with which an exception class can be called.

_FILLERS: list[object] = [None, 1, [], {}, ValueError("inner"), [ValueError("inner")]]
_BY_ANNOTATION = {"int": 1, "float": 1.5, "bool": True, "bytes": b"x", "list": [], "dict": {}}


def sample_instance(cls: type[BaseException]) -> BaseException | Caught:
    """An instance, or why the likeliest call failed."""
    failures = []
    for args, kwargs in _calls(cls):
        made = attempt(lambda: cls(*args, **kwargs))  # noqa: B023
        if isinstance(made, BaseException):
            return made
        failures.append(made)
    return failures[0]


def _calls(cls: type[BaseException]) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    for method in (cls.__init__, cls.__new__):
        signature = or_else(None, inspect.signature, method) if inspect.isfunction(method) else None
        parameters = [] if signature is None else list(signature.parameters.values())[1:]
        needed = [
            p
            for p in parameters
            if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        for filler in _FILLERS if needed else ():
            values = {p.name: _guess(p, filler) for p in needed}
            keywords = {p.name: values.pop(p.name) for p in needed if p.kind is p.KEYWORD_ONLY}
            yield tuple(values.values()), keywords
    yield ("message",), {}
    yield (), {}
    # The builtins whose constructors are particular.
    yield ("message", [ValueError("inner")]), {}
    yield ("utf-8", b"x", 0, 1, "reason"), {}
    yield ("utf-8", "x", 0, 1, "reason"), {}
    yield ("x", 0, 1, "reason"), {}


def _guess(parameter: inspect.Parameter, filler: object) -> object:
    annotation = parameter.annotation
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    name = name.partition("[")[0].lower()
    if name in _BY_ANNOTATION:
        return _BY_ANNOTATION[name]
    is_text = name == "str" or parameter.name in ("message", "msg")
    return f"a {parameter.name}" if filler is None or is_text else filler


# LOADING IN A NEW PROCESS
#
# Load pickles in a new process, as a worker would.
#
# In the process that wrote them, cloudpickle finds each class in its cache, and never builds it.

SECONDS = 120

# It imports nothing of ours. A load can print, so the answers go to a file, one line each.
_LOADER = """
import json, os, pickle, sys
with open(sys.argv[1], "rb") as file:
    sys.path[:], pickles = pickle.load(file)
with open(sys.argv[2], "w", buffering=1) as answers:
    for data in pickles:
        try:
            pickle.loads(data)
            problem = None
        except BaseException as error:
            problem = f"{type(error).__name__}: {error}"
        print(json.dumps(problem), file=answers)
os._exit(0)
"""


def load_elsewhere(pickles: list[bytes]) -> list[str | None]:
    """For each pickle, why it does not load, or None if it does."""
    problems: list[str | None] = []
    while rest := pickles[len(problems) :]:
        with tempfile.TemporaryDirectory() as folder:
            request, answers = Path(folder, "request"), Path(folder, "answers")
            request.write_bytes(pickle.dumps((sys.path, rest)))
            answers.touch()
            command = [sys.executable, "-c", _LOADER, str(request), str(answers)]
            try:
                done = subprocess.run(
                    command, stdin=subprocess.DEVNULL, timeout=SECONDS + len(rest)
                )
                ending = f"loading it ended the process, with status {done.returncode}"
            except subprocess.TimeoutExpired:
                ending = "loading it did not finish"
            problems += map(json.loads, answers.read_text().splitlines())
        if len(problems) < len(pickles):
            problems.append(ending)
    return problems
