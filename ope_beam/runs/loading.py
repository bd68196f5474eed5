"""Reads a run folder back: its record, its tables, or the whole `Result`. What is damaged is refused by name."""

import os
import zipfile
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.runs import stored_sums
from ope_beam.runs.ownership import REJECTS
from ope_beam.runs.record import RUN, damage_error, parse_run
from ope_beam.runs.result import Result
from ope_beam.runs.schemas import SCHEMAS
from ope_beam.runs.swap import was_cut_short

_DAMAGE = (ValueError, KeyError, TypeError, EOFError, RecursionError, zipfile.BadZipFile, msgspec.ValidationError)


def load(folder: str | os.PathLike[str]) -> Result:
    """Opens a stored run, also one that an earlier release wrote.

    Args:
        folder: A run folder, as `ope-beam evaluate`, `Result.save` or `WriteRun` writes it. It may be a URL.

    Returns:
        The result, with its tables as they were stored. A column that its release lacked is null.

    Raises:
        InputError: If the folder holds no finished run, a damaged one, or one in a later release's format.

    Example:
        >>> import ope_beam
        >>> log = {"reward": [1, 0] * 100, "behavior_prob": [0.5, 0.5] * 100, "target_prob": [0.75, 0.25] * 100}
        >>> ope_beam.evaluate(log, {"bandit": True}).save("runs/tuesday")
        >>> ope_beam.load("runs/tuesday").summary["decision"].to_pylist()
        ['better']
    """
    folder = os.fspath(folder)
    run = read_run(folder)
    files = {name: storage.read(storage.join(folder, name)) for name in (stored_sums.MANIFEST, stored_sums.ARRAYS)}
    try:
        sums = stored_sums.decode(files)
    except _DAMAGE as error:
        raise damage_error(storage.join(folder, "sums"), repr(error)) from None
    return Result(read_tables(folder, run), run, sums, _read_rejects(folder, run))


def read_run(folder: str) -> dict[str, Any]:
    """The content of `run.json`."""
    if not folder:
        raise InputError("The run folder's path is empty. Give a folder; the current one is '.'.")
    path = storage.join(folder, RUN)
    if storage.exists(path):
        return parse_run(storage.read(path), path)
    problem = f"{folder} holds no finished run: it has no {RUN}."
    if was_cut_short(folder):
        problem += " An --overwrite was cut short. Any run with this --output first puts a whole result in place."
    raise InputError(problem)


def read_tables(folder: str, run: dict[str, Any]) -> dict[str, pa.Table]:
    """The tables that the record lists, by name."""
    names = [name for name in SCHEMAS if f"{name}.parquet" in run["outputs"]]
    return {name: _with_todays_columns(_read_parquet(storage.join(folder, f"{name}.parquet")), name) for name in names}


def _with_todays_columns(table: pa.Table, name: str) -> pa.Table:
    """Those that an earlier release did not write are null."""
    schema = SCHEMAS[name]
    stored = dict(zip(table.column_names, table.columns))
    return pa.table([stored.get(field.name, pa.nulls(len(table), field.type)) for field in schema], schema=schema)


def _read_rejects(folder: str, run: dict[str, Any]) -> pa.Table | None:
    names = [name for name in run["outputs"] if name.startswith(f"{REJECTS}/")]
    if not names:
        return None
    return pa.concat_tables([_read_parquet(storage.join(folder, name)) for name in names])


def _read_parquet(path: str) -> pa.Table:
    try:
        with storage.opened(path) as file:
            return pq.ParquetFile(file).read()
    except pa.ArrowException as error:
        raise damage_error(path, str(error)) from None
