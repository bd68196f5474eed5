"""Which files of an output folder a run wrote. No other file is ever removed or replaced.

A folder's *owner* is the run whose `run.json` it holds. That file lists the run's outputs. Names are relative to the
folder.
"""

import json
import os
import re
import uuid
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec

from ope_beam import storage
from ope_beam.errors import InputError, listing
from ope_beam.runs import stored_sums
from ope_beam.runs.monitoring import MONITORING
from ope_beam.runs.record import RUN
from ope_beam.runs.schemas import SCHEMAS

REPORT = "report.html"
DECISION = "decision.json"
CHOICE = "choice.json"
REJECTS = "rejects"
FAILED_REJECTS = "failed-rejects"  # of a run that failed in a folder that holds an earlier result
STAGING = ".ope-beam-staging"
# The names that a run may write, besides its rejects and `run.json`.
RESERVED = (REPORT, MONITORING, stored_sums.MANIFEST, stored_sums.ARRAYS, *(f"{name}.parquet" for name in SCHEMAS))
# What later commands add to a run. Each is a JSON object whose "run" is the run's id, and goes when that run does.
ATTACHMENTS = (DECISION, CHOICE)
_SUBFOLDERS = (STAGING, REJECTS, FAILED_REJECTS, os.path.dirname(stored_sums.MANIFEST))
# A failed run has no `run.json` to list its rejects, so they are known by their random names.
_REJECT_NAME = re.compile(r"invalid-[0-9a-f]{32}\.parquet")


class Owner(NamedTuple):
    """The run whose result a folder holds."""

    id: str
    outputs: list[str]


class _OwnerRecord(msgspec.Struct):
    """The keys by which a `run.json` is known as ours."""

    format_version: int
    id: str
    outputs: list[str]


def owner_of(folder: str) -> Owner | None:
    """None if there is no `run.json`, or one that is somebody else's."""
    record = stored_object(storage.join(folder, RUN), _OwnerRecord)
    if record is None:
        return None
    # An edited record must not get a user's file removed.
    outputs = [name for name in record.outputs if name in RESERVED or _is_reject(name)]
    return Owner(record.id, outputs)


def stored_object[T](path: str, kind: type[T]) -> T | None:
    """A JSON file as a value of this type; None if there is no file, or if it holds anything else."""
    if os.path.isdir(path):
        return None
    data = storage.read_if_there(path)
    if data is None:
        return None
    try:
        return msgspec.convert(json.loads(data), kind)
    except ValueError, RecursionError, msgspec.ValidationError:
        return None


def is_attached(folder: str, name: str, run_id: str) -> bool:
    content = stored_object(storage.join(folder, name), dict[str, Any])
    return content is not None and content.get("run") == run_id


def attach(folder: str, name: str, content: Mapping[str, Any]) -> None:
    """Adds one of `ATTACHMENTS` to the run that `content["run"]` names."""
    path = storage.join(folder, name)
    if storage.existing(folder, [name]) and not is_attached(folder, name, content["run"]):
        raise InputError(f"{path} was not written for this run, so it is not replaced. Move it away.")
    storage.write_whole(path, json.dumps(content, indent=1).encode())


def new_reject_name() -> str:
    return f"invalid-{uuid.uuid4().hex}.parquet"


def rejects_in(folder: str, subfolder: str) -> list[str]:
    """The files of rejects in `REJECTS` or `FAILED_REJECTS`."""
    names = storage.names_in(storage.join(folder, subfolder))
    return [f"{subfolder}/{name}" for name in names if _REJECT_NAME.fullmatch(name)]


def _is_reject(name: str) -> bool:
    subfolder, _, rest = name.partition("/")
    return subfolder == REJECTS and bool(_REJECT_NAME.fullmatch(rest))


def require_no_clash(folder: str, taken: Collection[str], owned: Collection[str]) -> None:
    """Refuses unless earlier runs wrote all of `taken`, the names that a run needs and that are in use."""
    clashes = [name for name in taken if name not in owned]
    if not storage.is_remote(folder):  # on a disk, a folder may stand where a file must go, or the reverse
        clashes += [name for name in owned if os.path.isdir(storage.join(folder, name))]
        subfolders = storage.existing(folder, _SUBFOLDERS)
        clashes += [name for name in subfolders if not os.path.isdir(storage.join(folder, name))]
    if clashes:
        raise InputError(
            f"{folder} holds {listing(sorted(clashes))}, which no earlier run lists as its own. A run needs these "
            "names, and never replaces other files, even with --overwrite. Give another --output, or move them away."
        )


def require_usable(folder: str) -> None:
    """Refuses a local path at which no folder can be made or written."""
    if storage.is_remote(folder):
        return
    nearest = folder
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.exists(nearest):
        problem = f"{nearest} is a link that leads nowhere"
    elif not os.path.isdir(nearest):
        problem = f"{nearest} is a file"
    elif not os.access(nearest, os.W_OK | os.X_OK):
        problem = f"you may not write in {nearest}"
    else:
        return
    raise InputError(f"Cannot write the results to {folder}: {problem}. Give another folder as --output.")
