"""Imports the object that a *reference* such as `my_module:my_function` names. It may lie in the current folder."""

import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ope_beam.errors import InputError


def imported(reference: str) -> Any:
    try:
        with importable_from(os.getcwd()):
            return pkgutil.resolve_name(reference)
    except Exception as error:  # importing runs the user's code
        raise InputError(f"Cannot load {reference}: {error!r}. It must be importable on every worker.") from None


@contextmanager
def importable_from(folder: str | None) -> Iterator[None]:
    """Within the block, imports search this folder last. With None, nothing changes.

    Each block adds an entry to `sys.path` and takes one away, so threads may overlap without a lock.
    """
    if folder is None:
        yield
        return
    entry = os.path.join(folder, "")  # its last slash tells it from an entry of the host program's
    sys.path.append(entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the user's code may have replaced the list
            sys.path.remove(entry)
