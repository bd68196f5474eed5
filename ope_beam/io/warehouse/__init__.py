"""Recognizes and opens folders that are tables. Delta and Iceberg are read, and the other kinds are refused.

Such a folder also keeps files whose rows were replaced or never committed. Only the table's own records say which files
are *live*, so it is never read as plain files.
"""

import re
from enum import Enum

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io.warehouse.snapshot import EXPORT_REMEDY, Snapshot


class TableKind(Enum):
    """Each value is the subfolder that marks such a table. Where a folder has several, the first counts."""

    HUDI = ".hoodie"
    SPARK_SINK = "_spark_metadata"
    DELTA = "_delta_log"
    ICEBERG = "metadata"


MARKERS = frozenset(kind.value for kind in TableKind)
# Many a folder is called metadata. It marks an Iceberg table only if it holds such a file.
_ICEBERG_METADATA = re.compile(r"[v0-9][^/]*\.metadata\.json")
_ICEBERG_MARKER = rf"metadata(?=/{_ICEBERG_METADATA.pattern})"
_MARKED = re.compile(rf"(?P<folder>(?:.*?/)??)(?:\.hoodie|_spark_metadata|_delta_log|{_ICEBERG_MARKER})/")
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_DATA_FILE = re.compile(
    rf"""
    (?: [^/]+=[^/]*/ )* [^/]* {_UUID} [^/]*         # in partition directories, or none
    | [A-Za-z0-9]{{2}}/ part- [^/]* {_UUID} [^/]*   # Delta's random prefixes
    | data/ (?: .*/ )? \d{{5}}-\d+-{_UUID} [^/]*    # Iceberg's layout
    """,
    re.VERBOSE,
)


def marked_folder(name: str) -> str | None:
    """If this relative name shows that a folder is a table: that folder, with its slash."""
    match = _MARKED.match(name)
    return match["folder"] if match else None


def is_iceberg_metadata(path: str) -> bool:
    return bool(re.search(r"/metadata/[^/]+\.metadata\.json(\.gz)?$", path))


def kind_of(folder: str) -> TableKind | None:
    """Raises `InputError` if a marker cannot be listed, and no later one shows a table."""
    errors = []
    for kind in TableKind:
        try:
            if _has_marker(folder, kind):
                return kind
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[-1]
    return None


def _has_marker(folder: str, kind: TableKind) -> bool:
    marker = storage.join(folder, kind.value)
    if kind is TableKind.ICEBERG:
        return any(storage.walk(marker, lambda name: bool(_ICEBERG_METADATA.match(name))))
    return storage.has_folder(marker)


def may_be_data_file(name: str) -> bool:
    """Whether a table's writer could have chosen this `name`, which is relative to the table's directory."""
    return bool(_DATA_FILE.fullmatch(name))


def open_table(folder: str, kind: TableKind, metadata_file: str | None = None) -> Snapshot:
    """The table as it is now, or as an Iceberg table's `metadata_file` describes it."""
    if kind is TableKind.HUDI:
        raise InputError(
            f"{folder} is a Hudi table, whose files also hold replaced rows. It is not read. {EXPORT_REMEDY}"
        )
    if kind is TableKind.SPARK_SINK:
        raise InputError(
            f"{folder} is the output of a Spark stream: only the files that _spark_metadata lists count, and that "
            f"list is not read. {EXPORT_REMEDY}"
        )
    try:
        if kind is TableKind.DELTA:
            from ope_beam.io.warehouse import delta

            return delta.snapshot(folder)
        from ope_beam.io.warehouse import iceberg

        return iceberg.snapshot(folder, metadata_file)
    except ImportError as error:
        extra = kind.name.lower()
        raise InputError(
            f"{folder} is a table in the {extra.title()} format, and only its library knows which files are live "
            f"({error}). Install ope-beam[{extra}]."
        ) from None
    except InputError:
        raise
    except Exception as error:  # the libraries raise their parsers' and their stores' own errors
        raise InputError(f"Cannot read the table {folder}: {error}. Check that it is whole. {EXPORT_REMEDY}") from None
