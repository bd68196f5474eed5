"""How a policy's own code is run."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from ope_beam.errors import InputError, listing
from ope_beam.policies.references import importable_from


@contextmanager
def running_policy(name: str, module_folder: str | None, batch: pa.Table, source: str) -> Iterator[None]:
    """Within the block, code may import from `module_folder`, and whatever it raises becomes an `InputError`.

    The message names the policy, the file `source`, and the columns of the `batch` that the code was given.
    """
    try:
        with importable_from(module_folder):
            yield
    except Exception as error:
        raise InputError(
            f"On {source}, {name} raised {error!r}. It was given the columns {listing(batch.column_names)}."
        ) from error
