"""For `merge --skip-missing`: distinguishes runs that were never published from those that cannot be read."""

import glob
import os
from collections.abc import Sequence

from ope_beam import storage
from ope_beam.errors import InputError, listing
from ope_beam.runs.ownership import REJECTS, STAGING
from ope_beam.runs.record import RUN


def find_missing_runs(directories: Sequence[str]) -> dict[str, str]:
    """Returns the reason for each directory to which no run was published.

    Raises:
        InputError: If a directory cannot be inspected, or holds other files without `run.json`.
    """
    reasons = {directory: reason for directory in directories if (reason := _get_missing_reason(directory))}
    # An object store answers a request for a bucket that does not exist as it does one for a missing object.
    existing_buckets = {_get_bucket(directory) for directory in directories if directory not in reasons}
    for directory in filter(storage.is_remote, reasons):
        if _get_bucket(directory) not in existing_buckets:
            raise InputError(
                f"None of the runs in {_get_bucket(directory)} exists, such as {directory}. Check the paths."
            )
    return reasons


def _get_missing_reason(directory: str) -> str | None:
    """None if `load` is to open the directory."""
    if not directory or storage.exists(storage.join(directory, RUN)):
        return None
    if not storage.is_remote(directory):
        _validate_local_directory(directory)
    names = [name for name, _ in storage.walk(directory) if not name.endswith("/")]
    if not names and glob.has_magic(directory):
        raise InputError(f"There is no run {directory}, and merge expands no globs. Name each run's directory.")
    if not names:
        return "it does not exist"
    unexpected_names = sorted(name for name in names if not name.startswith((f"{STAGING}/", f"{REJECTS}/")))
    if unexpected_names:
        raise InputError(
            f"{directory} has no {RUN} but holds {listing(unexpected_names, 3)}, so --skip-missing does not skip it. "
            "If it is a damaged run or an interrupted write, evaluate its log again, or remove the directory."
        )
    return "its evaluation failed or has not finished"


def _validate_local_directory(directory: str) -> None:
    """`storage.walk` finds no entry behind a denied parent, a broken link or a regular file, and raises no error."""
    path = storage.absolute(directory)
    for ancestor in (path, *storage.parents(path)):
        try:
            os.stat(os.path.join(ancestor, os.curdir))
        except OSError as error:
            if not isinstance(error, FileNotFoundError) or os.path.islink(ancestor):
                raise InputError(
                    f"Cannot tell whether the run {directory} exists: {ancestor} cannot be opened as a directory "
                    f"({error.strerror}). Check the path, its links and its permissions."
                ) from None
        else:
            return


def _get_bucket(path: str) -> str:
    return "/".join(path.split("/")[:3])
