"""An exception as a whole message: one inner pickle that our own loader opens."""

from __future__ import annotations

import binascii
import io
import pickle
import sys
import types

from ._attempt import Failure, attempt, name_of, repr_of
from ._errors import DecodeError
from ._format import SEALED, Call, step
from ._frames import reduce_traceback
from ._meta import require_exception
from ._picklers import PLAIN, PROTOCOL
from ._placeholder import Placeholder
from ._shipment import Shipment
from ._survey import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._format import Reduction
    from ._picklers import Dialect

MAX_LABELS = 1000
MAX_REPRS = 20
_OURS = (Call, Placeholder, type, types.FunctionType, types.BuiltinFunctionType)
# Pickle opcodes that push our name and a CRC-32 of the rest, and then pop them again.
_HEADER = pickle.PROTO + b"\x05" + pickle.SHORT_BINBYTES + b"\x0csafe_exc"


def _always(_cls: type) -> bool:
    return True


class _Sealer:
    def __init__(self, dialect: Dialect, with_locals: bool) -> None:
        self.dialect, self.with_locals = dialect, with_locals
        # Why no value is trusted, on the second try after a value has failed the real dump.
        self.distrust: str | None = None

    def seal(self, exc: BaseException) -> Reduction:
        self.reductions: dict[int, Any] = {}
        self.shipments: list[Shipment] = []  # They keep the ids above in use.
        self.foreign: list[object] = []
        self.has_finalisers = False
        file = io.BytesIO()
        pickler = self.dialect.pickler(file, self._reduce)
        pickler.dump(exc)
        return step(SEALED, file.getvalue(), self._labels(pickler), self.has_finalisers)

    def _reduce(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is types.TracebackType:
            return reduce_traceback(obj)
        if kind in _OURS:
            return self.dialect.reduce(obj)
        self.has_finalisers |= hasattr(kind, "__del__")
        if issubclass(kind, BaseException):
            return self.reductions.get(id(obj)) or self._ship(obj)
        package = str(kind.__module__).partition(".")[0]
        if len(self.foreign) < MAX_LABELS and package not in sys.stdlib_module_names:
            self.foreign.append(obj)
        return self.dialect.reduce(obj)

    def _ship(self, exc: BaseException) -> Any:
        survey = Survey(exc, self.dialect, _always, sealed=True, distrust=self.distrust)
        shipment = Shipment(survey, with_locals=self.with_locals)
        reduction = shipment.reduction()
        self.shipments.append(shipment)
        self.reductions.update(shipment.reductions)
        return reduction

    def _labels(self, pickler: Any) -> dict[int, tuple[str, str | None]]:
        """The receiver cannot describe a value that it fails to load, so say it here."""
        memo = pickler.memo.copy() if self.foreign else {}
        labels = {}
        for count, obj in enumerate(self.foreign):
            # A repr can show what the class's ``__getstate__`` leaves out on purpose.
            private = getattr(type(obj), "__getstate__", None) is not getattr(
                object, "__getstate__", None
            )
            text = repr_of(obj) if count < MAX_REPRS and not private else None
            if id(obj) in memo:
                labels[memo[id(obj)][0]] = name_of(type(obj)), text
        return labels


def seal(exc: BaseException, dialect: Dialect = PLAIN, *, with_locals: bool = False) -> Reduction:
    sealer = _Sealer(dialect, with_locals)
    sealed = attempt(sealer.seal, exc)
    if isinstance(sealed, Failure):
        sealer.dialect = PLAIN
        sealer.distrust = f"a value passed its trial and then failed ({sealed.reason})"
        return sealer.seal(exc)
    return sealed


def dumps(exc: BaseException, *, locals: bool = False) -> bytes:
    """Return `exc`, with its chain and frames, as bytes for `loads`. Changes nothing global.

    With ``locals=True``, each frame carries short reprs of its locals, with secrets masked.
    """
    require_exception(exc, "dumps")
    body = pickle.dumps(Call(seal(exc, with_locals=locals)), PROTOCOL)
    return b"".join((_HEADER, _checksum(body), body))


def _checksum(body: bytes | memoryview) -> bytes:
    return binascii.crc32(body).to_bytes(4, "big") + pickle.POP


def loads(data: bytes | bytearray | memoryview) -> BaseException:
    """Return the exception that `dumps` stored, or raise `DecodeError`.

    This is pickle, and runs what the data says: use it only on data from a sender that you trust.
    """
    if not isinstance(data, (bytes, bytearray, memoryview)):
        raise DecodeError(f"loads() takes the bytes from dumps(), but got {type(data).__name__}")
    view = memoryview(bytes(data))
    start = len(_HEADER) + 5
    if not _HEADER.startswith(view[: len(_HEADER)]):
        raise DecodeError("at byte 0: the data does not start with the header that dumps() writes")
    if view[len(_HEADER) : start] != _checksum(view[start:]):
        raise DecodeError(
            f"the checksum at byte {len(_HEADER)} does not match: "
            f"these {len(view)} bytes are truncated or damaged"
        )
    try:
        exc = pickle.loads(view[start:])
    except DecodeError:
        raise
    except Exception as error:
        raise DecodeError(
            f"the pickle at byte {start} does not load: {Failure(error).reason}"
        ) from error
    if not isinstance(exc, BaseException):
        raise DecodeError(
            f"the pickle at byte {start} holds {type(exc).__name__}, not an exception"
        )
    return exc
