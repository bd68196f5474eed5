"""Divides a log's files into tasks of about equal rows: large files are cut into parts, and small ones share a task."""

import math
from collections.abc import Sequence

from ope_beam.io.files import reader_of, reading
from ope_beam.io.formats import streams
from ope_beam.io.formats.base import Piece, ReadSettings

_SAMPLED_FILES = 8
_BYTES_PER_STEP = 24  # a guess, for files that count only their episodes
_TASKS_OF_A_SMALL_LOG = 8  # enough to keep a few cores busy


class TaskPlanner:
    """Takes each file as one whole `Piece`. Only a few are opened: the others' rows are guessed from their sizes."""

    def __init__(self, files: Sequence[Piece], settings: ReadSettings) -> None:
        for file in files:
            reader_of(file, settings)  # refuses an unknown format now, before any file is read
        self.files = files
        self.settings = settings
        by_size = sorted(self.files, key=lambda file: file.size, reverse=True)
        sample = evenly_spaced(by_size, _SAMPLED_FILES)
        sampled_bytes = max(1, sum(file.size for file in sample))
        self._rows_per_byte = sum(map(self._rows_of, sample)) / sampled_bytes
        # Deleted rows are not spread evenly, so they are not extrapolated from the sample.
        live_bytes = sum(file.size * reader_of(file, settings).estimate_live_fraction() for file in self.files)
        self.rows = int(self._rows_per_byte * live_bytes)

    def tasks(self, most_rows: int, whole_files: bool) -> list[list[Piece]]:
        """A task has about `most_rows`, or in a small log as little as an eighth of that."""
        rows_per_task = min(most_rows, max(self.rows, most_rows) // _TASKS_OF_A_SMALL_LOG)
        tasks: list[list[Piece]] = [[]]
        rows_in_task = 0.0
        for file in self.files:
            file_rows = self._rows_per_byte * file.size
            parts = round(file_rows / rows_per_task)
            if parts < 2 or whole_files or not self._is_splittable(file):
                parts = 1
            part_rows = file_rows / parts
            for part in range(parts):
                if tasks[-1] and rows_in_task + part_rows > rows_per_task:
                    tasks.append([])
                    rows_in_task = 0
                tasks[-1].append(file._replace(part=part, parts=parts))
                rows_in_task += part_rows
        return tasks

    def _rows_of(self, file: Piece) -> int:
        with reading(file.path):
            rows = reader_of(file, self.settings).rows(file, self.settings)
        if self.settings.episode_rows:
            return max(rows, file.size // _BYTES_PER_STEP)
        return rows

    def _is_splittable(self, file: Piece) -> bool:
        if streams.codec_of(file.path, self.settings):
            return False
        with reading(file.path):
            return reader_of(file, self.settings).splittable(file.path, self.settings)


def evenly_spaced[T](items: Sequence[T], most: int) -> Sequence[T]:
    stride = max(1, math.ceil(len(items) / most))
    return items[::stride]
