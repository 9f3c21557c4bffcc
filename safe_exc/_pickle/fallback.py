"""Let a pickle of ours open in a process that lacks safe_exc.

A worker may have safe_exc while its caller does not. If the pickle simply named our loader, that
caller would get an ``ImportError`` in place of the failure, and a pool would hang. So the pickle
must say "use our loader if you can, and otherwise do what bare did", and pickle has no ``try``.

It can call any function of the standard library, though, and those are enough to build one, with no
``eval`` or ``exec``. A portable step is this call:

.. code-block:: python

    loader = pickle.loads(FIND_LOADER)  # Ours if it imports, and otherwise `_substitute_loader`.
    loader({"buffers": (first, second, row)})

Our loader reads only `row`. The substitute runs the program `first` on that row, and if it raises,
the program `second`. A program is itself a pickle. Here is `first` for a ``KeyError``, which does
``KeyError(*row[-3])``:

.. code-block:: none

    NEXT_BUFFER, BINPUT 0, POP                      memo[0] = row.__getitem__
    "builtins", "KeyError", STACK_GLOBAL            KeyError
    BINGET 0, LONG1 -3, TUPLE1, REDUCE              row[-3], which is the args
    REDUCE                                          KeyError(*args)

``pickle.loads(data, buffers=[x])`` is meant for large buffers, but NEXT_BUFFER pushes any object.
That is how a program gets its argument, and why a loader takes ``{"buffers": ...}``.

The functions here return opcodes. Each piece leaves one object on the unpickler's stack, so they
nest as expressions do: ``_call(_global("builtins", "len"), _constant("abc"))`` loads as 3.
"""

import functools
import pickle
from typing import Any

from .format import BareEnd, ExceptionRow, ParcelRow, Piece, position

# What to try, and what to give if that raises.
Programs = tuple[bytes, bytes]

_NONE = pickle.NONE
# A program's input: the next item of ``pickle.loads(program, buffers=...)``, whatever its type.
_INPUT = pickle.NEXT_BUFFER


def _program(*pieces: bytes) -> bytes:
    return b"".join((pickle.PROTO, b"\x04", *pieces, pickle.STOP))


def _constant(value: str | bytes | int) -> bytes:
    if isinstance(value, int):
        return pickle.LONG1 + b"\x01" + value.to_bytes(1, "little", signed=True)
    short, long = pickle.SHORT_BINBYTES, pickle.BINBYTES
    if isinstance(value, str):
        short, long = pickle.SHORT_BINUNICODE, pickle.BINUNICODE
        value = value.encode("utf-8", "surrogatepass")
    if len(value) < 256:
        return short + bytes([len(value)]) + value
    return long + len(value).to_bytes(4, "little") + value


def _global(module: str, qualname: str) -> bytes:
    return _constant(module) + _constant(qualname) + pickle.STACK_GLOBAL


def _tuple(*items: bytes) -> bytes:
    if len(items) > 3:
        return pickle.MARK + b"".join(items) + pickle.TUPLE
    ends = pickle.EMPTY_TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3
    return b"".join(items) + ends[len(items)]


def _dict(key: str, value: bytes) -> bytes:
    return pickle.EMPTY_DICT + _constant(key) + value + pickle.SETITEM


def _apply(func: bytes, args: bytes) -> bytes:
    return func + args + pickle.REDUCE


def _call(func: bytes, *args: bytes) -> bytes:
    return _apply(func, _tuple(*args))


def _let(number: int, value: bytes) -> bytes:
    """Keep `value` in the memo, and leave nothing on the stack."""
    return value + pickle.BINPUT + bytes([number]) + pickle.POP


def _get(number: int) -> bytes:
    return pickle.BINGET + bytes([number])


_GETATTR, _PARTIAL = _global("builtins", "getattr"), _global("functools", "partial")
_LOADS = _global("pickle", "loads")


def _loads_with(keywords: bytes, attributes: bytes) -> bytes:
    """Return opcodes for ``partial(pickle.loads, **keywords)`` with these attributes.

    Uses memo 1.
    """
    state = _tuple(_get(1), _tuple(), keywords, attributes)
    return _let(1, _LOADS) + _call(_PARTIAL, _get(1)) + state + pickle.BUILD


def _runner() -> bytes:
    """Given `first`, `second` and `row`, this program does the following.

    .. code-block:: python

        run = partial(pickle.loads, buffers=[row.__getitem__])
        results, stack = [], ExitStack()
        stack.push(slice)  # Any callable whose result is true swallows the error.
        stack.callback(results.extend, map(run, [first]))
        stack.close()
        return next(chain(results, map(run, [second])))
    """
    first, second, run, results, stack, getattr_, map_ = map(_get, range(2, 9))

    def method(owner: bytes, name: str) -> bytes:
        return _call(getattr_, owner, _constant(name))

    inputs = _dict("buffers", _tuple(method(_INPUT, "__getitem__")))
    tries = _call(map_, run, first), _call(map_, run, second)
    return _program(
        _let(7, _GETATTR) + _let(8, _global("builtins", "map")),
        _let(2, _tuple(_INPUT)) + _let(3, _tuple(_INPUT)) + _let(4, _loads_with(inputs, _NONE)),
        _let(5, pickle.EMPTY_LIST) + _let(6, _call(_global("contextlib", "ExitStack"))),
        _call(method(stack, "push"), _global("builtins", "slice")) + pickle.POP,
        _call(method(stack, "callback"), method(results, "extend"), tries[0]) + pickle.POP,
        _call(method(stack, "close")) + pickle.POP,
        _call(_global("builtins", "next"), _call(_global("itertools", "chain"), results, tries[1])),
    )


def _item(index: int) -> bytes:
    """Return opcodes for an item of the row, within `_row_program`."""
    return _call(_get(0), _constant(index))


def _field(kind: Any, name: str) -> bytes:
    """Return opcodes for an item of the row, by its name.

    The step's number comes before a row, and a `BareEnd` after it.
    """
    return _item(position(kind, name) + (-len(kind._fields) if kind is BareEnd else 1))


def _row_program(*pieces: bytes) -> bytes:
    return _program(_let(0, _INPUT), *pieces)


def _substitute_loader() -> bytes:
    """Return a function that gives its one argument, ``{"buffers": ...}``, to `_runner` as
    keywords.
    """
    # A pickle cannot pass keywords, but ``__newobj_ex__(x, args, kwargs)`` calls
    # ``x.__new__(x, *args, **kwargs)``. With that set to ``partial.__call__``, it calls x.
    loads = _loads_with(_NONE, _dict("__new__", _global("functools", "partial.__call__")))
    return _call(_PARTIAL, _global("copyreg", "__newobj_ex__"), loads, _tuple(_constant(_runner())))


def _find_loader() -> bytes:
    """Return the program that finds the loader.

    It is ``getattr(sys.modules.get(wire), "portable_loader", pickle.loads)(slowly)``.

    Where we are imported already, that gives our loader at once. Elsewhere it runs `slowly`, which
    has the substitute try to import our loader, and else give itself.
    """
    ours = _constant(_program(_global("safe_exc._wire", "load_portable")))
    options = _dict("buffers", _tuple(ours, _constant(_row_program(_item(0))), _tuple(_get(0))))
    slowly = _program(_let(0, _substitute_loader()), _call(_get(0), options))
    module = _call(_global("sys", "modules.get"), _constant("safe_exc._wire"))
    find = _call(_GETATTR, module, _constant("portable_loader"), _LOADS)
    return _program(_call(find, _constant(slowly)))


FIND_LOADER = pickle.loads, (_find_loader(),)

_LAST_ITEM = _row_program(_item(-1))
_ERROR = _call(_global("builtins", "Exception"), _item(-1))
GIVE_ERROR = _row_program(_ERROR)
# For a step whose row ends with what a receiver without us gets.
GIVE_LAST_ITEM: Programs = _LAST_ITEM, _LAST_ITEM
# For a row that ends with a function and its arguments. If the call raises, the result is None.
CALL_OR_NONE: Programs = _row_program(_apply(_item(-2), _item(-1))), _program(_NONE)


def for_global(module: str, qualname: str) -> Programs:
    return _program(_global(module, qualname)), _program(_NONE)


def _one_instance(made: bytes) -> bytes:
    """Wrap `made`, so that every step about one exception gives the instance in the table."""
    table, key = _field(ExceptionRow, "table"), _field(ExceptionRow, "key")
    return _call(_global("builtins", "dict.setdefault"), table, key, made)


@functools.lru_cache(maxsize=1024)
def for_exception(
    name: tuple[str, str] | None, constructed: bool, shared: bool, with_state: bool
) -> Programs:
    """Do what the bare pickle does, or else give an ``Exception`` that describes the failure.

    The row has a `BareEnd`, and `name` is that of the class where it has no function. A `shared`
    instance may have been made already, for a value that holds it. One that is not `constructed`
    is such an instance, left empty.
    """
    func = _field(BareEnd, "func") if name is None else _global(*name)
    made = _apply(func, _field(BareEnd, "args"))
    if not constructed:
        made = _one_instance(_call(_call(_GETATTR, func, _constant("__new__")), func))
    elif shared:  # The earlier instance, if there is one, takes the new one's ``args``.
        read, write = (_global("builtins", f"BaseException.args.__{x}__") for x in ("get", "set"))
        made = _let(1, made) + _let(2, _one_instance(_get(1)))
        made += _call(write, _get(2), _call(read, _get(1))) + pickle.POP + _get(2)
    first = _row_program(made, _field(BareEnd, "state") + pickle.BUILD if with_state else b"")
    return first, _row_program(_one_instance(_ERROR)) if shared else GIVE_ERROR


@functools.lru_cache(maxsize=1024)
def for_parcel(name: tuple[str, str] | None, with_state: bool, with_function: bool) -> Programs:
    """Give the exception in a sealed payload, or else an ``Exception`` that describes it.

    This loads only the first piece. Its first step gives the exception, unless its `bare_root` has
    the args and state for the class called `name`.
    """
    getitem, add = _global("operator", "getitem"), _global("operator", "add")

    def part(index: int) -> bytes:
        return _call(getitem, _get(1), _constant(index))

    root = _let(1, _call(_LOADS, _field(ParcelRow, "payload")))
    if name is None:
        root += _let(1, part(position(Piece, "steps"))) + part(0)
    else:
        root += _let(1, part(position(Piece, "bare_root"))) + _apply(_global(*name), part(0))
        root += part(1) + pickle.BUILD if with_state else b""

    def give(exc: bytes) -> bytes:
        args = _call(add, _tuple(exc), _field(ParcelRow, "extra"))
        return _row_program(_apply(_field(ParcelRow, "otherwise"), args) if with_function else exc)

    return give(root), give(_ERROR)


def first_that_loads(first: bytes, second: bytes) -> bytes:
    """Return a pickle that loads as the pickle `first`, or if that raises, as `second`."""
    inputs = _dict("buffers", _tuple(_constant(first), _constant(second), _tuple()))
    return _program(_call(_substitute_loader(), inputs))


def load_if_possible(data: bytes) -> bytes:
    """Return opcodes that load the pickle `data`, or give None if that fails. They use no memo."""
    return _call(_LOADS, _constant(first_that_loads(data, _program(_NONE))))
