"""Write a few records of plain data, which is what most failures are.

The gate's `plain_records` chooses this way. Plain data needs no trial, no graph and no pickler of
our own, so each function here only lays out rows. They load as the general way's do.
"""

import io
import operator
import pickle
from typing import Any

from .._model.record import Record
from .._policy.gate import plain_records
from .._policy.policy import Rules
from .._traceback.packing import Packer
from . import fallback, steps
from . import format as fmt
from .format import Link, Table
from .picklers import PLAIN, PicklerTraits
from .steps import Call, Prepared, Reduction


def records_for(route: Rules, exc: BaseException, traits: PicklerTraits) -> list[Record] | None:
    """Return the gate's plain records, unless this pickler has a way of its own for one."""
    if not traits.known or traits.persistent_id is not None:
        return None
    records = plain_records(route, exc)
    for record in records if records and traits is not PLAIN else ():
        if traits.own_reduction(record.source) is not None or traits.writes_itself(record.source):
            return None
        if traits.can_send_code and traits.sends_class_whole(record.cls):
            return None
    return records


def _rows_and_links(
    records: list[Record], first: int, packer: Packer, table: Table
) -> tuple[list[Any], list[Link]]:
    """Return the rows from the index `first` on, and the links of all."""
    indexes = range(len(records))
    rows = [steps.row_of(records[i], packer, table, i, None, None) for i in indexes[first:]]
    return rows, steps.links_of(records, indexes)


def seal(records: list[Record], file: io.BytesIO, bare_root: tuple[Any, Any] | None = None) -> None:
    """Write the payload of a whole message: one `Piece`."""
    table: Table = {}
    rows, links = _rows_and_links(records, 0, Packer(), table)
    pickle.dump(((), links, table, rows, bare_root), file, fmt.PROTOCOL)


def embedded(records: list[Record]) -> Reduction:
    """Return the answer to someone else's pickler: the root's step, and its attachment if any."""
    packer, root = Packer(), Prepared(records[0], is_plain=True)
    table: Table = {}
    step = steps.reduce_record(root, packer, table, 0, None, steps.portable)
    rows, links = _rows_and_links(records, 1, packer, table)
    if not links:
        return step
    chain = steps.portable(
        (fmt.CHAIN, table, tuple(rows), links, None, None), fallback.GIVE_LAST_ITEM
    )
    return operator.getitem, ((Call(step), Call(chain)), 0)
