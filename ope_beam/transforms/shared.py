"""One `Stages` per process, however many steps and threads of a job use it, so that policies are loaded once."""

import pickle
import zlib
from typing import Any

import apache_beam as beam
from apache_beam.utils.shared import Shared

from ope_beam.config import Config
from ope_beam.errors import WORDING, InputError
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.sources import list_table_paths, read_source_table
from ope_beam.stages import Stages
from ope_beam.transforms.runners import is_dataflow, is_local
from ope_beam.transforms.shared_disk import SharedDisk, find_local_root

# Of all embedded tables together, compressed. The job holds a copy for each of up to 15 steps.
_MAX_EMBEDDED_BYTES = 4_000_000
_MAX_EMBEDDED_BYTES_ON_DATAFLOW = 400_000  # a job request may have 10 MB


class SharedStages(Stages):
    """All its pickled copies in one process unpickle to one object. On a local runner, that is the original."""

    def __init__(
        self, config: Config, fingerprints: dict[str, Fingerprint] | None = None, handle: Shared | None = None
    ) -> None:
        super().__init__(config, fingerprints)
        self.shared_disk = SharedDisk()
        self._handle = handle or Shared()
        self._embedded_tables: dict[str, bytes] | None = None  # by path; None until `embed_tables` has run

    def embed_tables(self, pipeline: beam.Pipeline) -> None:
        """Puts local policy tables into the job, for workers that lack the files. Call it as a step is added."""
        if is_local(pipeline) or self._embedded_tables is not None:
            return
        embedded = {}
        max_bytes = _MAX_EMBEDDED_BYTES_ON_DATAFLOW if is_dataflow(pipeline) else _MAX_EMBEDDED_BYTES
        for path in filter(find_local_root, list_table_paths(self.config)):
            embedded[path] = zlib.compress(pickle.dumps(read_source_table(path, self.config)), level=1)
            if sum(map(len, embedded.values())) > max_bytes:
                del embedded[path]
                description = f"the table {path}, which exceeds the {max_bytes / 1e6:g} MB that a job can hold"
                if is_dataflow(pipeline):
                    raise InputError(f"Dataflow's workers lack {description}. Give a URL, such as gs://bucket/name.")
                self.shared_disk.add_input(path, description)
        self._embedded_tables = embedded

    def __reduce__(self) -> tuple[Any, ...]:
        self._handle.acquire(lambda: self)
        # Fingerprints are taken here, since a worker gets a function without its source.
        arguments = self._handle, self.config, self.fingerprints, self._embedded_tables or {}, self.shared_disk
        return _acquired, (*arguments, WORDING.uses_flags)


def _acquired(
    handle: Shared,
    config: Config,
    fingerprints: dict[str, Fingerprint],
    embedded_tables: dict[str, bytes],
    shared_disk: SharedDisk,
    uses_flags: bool,
) -> SharedStages:
    def create_on_worker() -> SharedStages:
        WORDING.uses_flags = uses_flags  # so that its errors name the settings as the driver's do
        stages = SharedStages(config, fingerprints, handle)
        stages.tables = {path: pickle.loads(zlib.decompress(data)) for path, data in embedded_tables.items()}
        stages.shared_disk = shared_disk
        return stages

    return handle.acquire(create_on_worker)
