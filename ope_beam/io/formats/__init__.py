"""File formats, by name and by file ending. Each reader is imported when it is first needed.

To add a format:

1. Write a module in this folder with a subclass of `base.Format`. `orc.py` is the shortest example.
2. Add it to `FORMATS` below. Its name there is the value of --format, and is also its file ending.
3. Add a writer to `WRITERS` in tests/log_files.py. The tests of every format then cover it.
4. Add a row to the table of formats in docs/input.md.

Listing, partition folders and the choice of columns need no change. `streams.py` opens compressed and remote files.
"""

import functools
import pkgutil

from ope_beam.errors import InputError, listing
from ope_beam.io.formats.base import Format, ReadSettings
from ope_beam.io.formats.streams import CODECS, endings

# The module and the class that read each format.
FORMATS = {
    "parquet": "parquet:Parquet",
    "orc": "orc:Orc",
    "arrow": "ipc:Ipc",
    "avro": "avro:Avro",
    "csv": "delimited:Delimited",
    "tsv": "delimited:Delimited",
    "jsonl": "json_lines:JsonLines",
    "dsjson": "dsjson:DecisionService",
}
_OTHER_ENDINGS = {
    "pq": "parquet",
    "parq": "parquet",
    "arrows": "arrow",
    "feather": "arrow",
    "ipc": "arrow",
    "tab": "tsv",
    "json": "jsonl",
    "ndjson": "jsonl",
}
TEXT_FORMATS = ("csv", "tsv", "jsonl", "dsjson")


def format_name(path: str) -> str | None:
    """The format that a file's ending states."""
    ending = endings(path).format
    name = _OTHER_ENDINGS.get(ending, ending)
    return name if name in FORMATS else None


def format_of(path: str, settings: ReadSettings) -> Format:
    """The reader that --format names, or else the file's ending."""
    name = format_name(settings.format or path)
    if name is not None:
        return _reader(name)
    problem = f"There is no format {settings.format!r}." if settings.format else f"Cannot tell the format of {path}."
    raise InputError(
        f"{problem} Give --format (for outcomes, --outcomes-format), one of {listing(FORMATS)}. If the files "
        f"are compressed, add one of {listing(CODECS)}, as in csv.gz. If the file is not part of the log, "
        "leave it out with a glob."
    )


@functools.cache
def _reader(name: str) -> Format:
    reader_class = pkgutil.resolve_name(f"{__name__}.{FORMATS[name]}")
    return reader_class()
