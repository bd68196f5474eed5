"""Minari's own Arrow and Parquet datasets: a numbered folder per episode, each read as one row of lists.

An episode of n steps has n + 1 flat rows. The last holds the final observation, and padding for the rest.
"""

import json
import os
import re
from collections.abc import Iterator

import pyarrow as pa

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io.formats import format_of
from ope_beam.io.formats.base import Format, Piece, ReadSettings, Wanted
from ope_beam.values import columns

_EPISODE = re.compile(r"(?P<dataset>.*)/\d+/part-0\.(parquet|arrow)")
_PADDED = ("actions", "rewards", "terminations", "truncations")


def candidate_dataset(path: str) -> str | None:
    """The dataset's folder, if the path is named as an episode's file is."""
    match = _EPISODE.fullmatch(path)
    return match["dataset"] if match else None


def is_episode(path: str) -> bool:
    """Whether Minari's description of an episode lies beside the file."""
    metadata = storage.read_if_there(storage.join(os.path.dirname(path), "metadata.json"))
    try:
        return metadata is not None and "total_steps" in json.loads(metadata)
    except ValueError, TypeError, RecursionError:
        return False


def is_metadata(path: str, datasets: set[str]) -> bool:
    """Whether the file describes these datasets or one of their episodes, and so is no part of the log."""
    folder, name = os.path.split(path)
    if name == "namespace_metadata.json":
        return bool(datasets)
    return name == "metadata.json" and (folder in datasets or os.path.dirname(folder) in datasets)


class MinariEpisode(Format):
    def rows(self, piece: Piece, settings: ReadSettings) -> int:
        return format_of(piece.path, settings).rows(piece, settings)

    def splittable(self, path: str, settings: ReadSettings) -> bool:
        return False

    def read(self, piece: Piece, settings: ReadSettings, wanted: Wanted) -> Iterator[pa.Table]:
        if not settings.episode_rows or settings.drop_last_step:
            raise InputError(
                f"{piece.path} is an episode of a Minari dataset. Give --episode-rows --column reward=rewards, and "
                "neither --bandit nor --drop-last-step. For each field of infos in use, add --skip-first infos.NAME."
            )
        tables = list(format_of(piece.path, settings).read(piece, settings, wanted))
        if tables:
            steps = pa.concat_tables(tables)
            yield pa.table({name: _as_one_list(name, steps[name]) for name in steps.column_names})


def _as_one_list(name: str, column: pa.ChunkedArray) -> pa.Array:
    values = columns.flat(column)
    top_level_name, _, _ = name.partition(".")
    if top_level_name in _PADDED:
        values = values[:-1]
    if pa.types.is_fixed_size_list(values.type) and values.type.list_size == 1:  # how Minari stores arrays of scalars
        values = values.flatten()
    return pa.ListArray.from_arrays([0, len(values)], values)
