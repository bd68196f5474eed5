"""Made-up ids for the episodes of a log that has one episode in each row, and no column of ids."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ope_beam.io.formats.base import Piece, ReadSettings
from ope_beam.values.names import column_named
from ope_beam.values.roles import RLLIB_EPISODE_ID

ID_COLUMN = "episode_id"
_MADE_UP_IDS = pa.field(ID_COLUMN, pa.int64(), metadata={"numbered": "true"})


def lacks_ids(names: Sequence[str], settings: ReadSettings, source: str) -> bool:
    """Whether the rows of a file or table with these columns must be numbered."""
    if not settings.episode_rows or settings.maps_episode_id or RLLIB_EPISODE_ID in names:
        return False
    return column_named(ID_COLUMN, names, source) is None


def first_id(piece: Piece) -> int:
    """The piece's name picks one among 2^62, so workers need not agree on ranges, and a retry gives the same ids."""
    name = f"{piece.path} {piece.part}".encode(errors="surrogateescape")
    hash_of_64_bits = int.from_bytes(hashlib.sha256(name).digest()[:8])
    return hash_of_64_bits >> 2


def with_ids(table: pa.Table, first: int) -> pa.Table:
    return table.append_column(_MADE_UP_IDS, [first + np.arange(table.num_rows)])


def is_numbered(table: pa.Table) -> bool:
    """Whether the batch's episode ids come from `with_ids`."""
    return any(field.equals(_MADE_UP_IDS, check_metadata=True) for field in table.schema)
