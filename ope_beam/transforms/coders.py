"""Lets Beam size one of this package's batches without encoding it.

For its metrics, Beam encodes a sample of the elements between any two steps, and a batch may have 50 MB. Only this
package's own types are registered, since a coder holds for every pipeline in the process.
"""

import pickle

import apache_beam as beam
import pyarrow as pa

from ope_beam.checking.steps import Steps
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.estimation.sums.blocks import Sums
from ope_beam.models.fitting import FitSums
from ope_beam.transforms.read import ReadTable
from ope_beam.transforms.second_pass import Modelled

type Batch = pa.Table | Steps | EpisodeBatch | Modelled | Sums | FitSums


class BatchCoder(beam.coders.Coder):
    def encode(self, value: Batch) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Batch:
        return pickle.loads(encoded)

    def estimate_size(self, value: Batch) -> int:
        if isinstance(value, Sums | FitSums):
            return value.size
        if isinstance(value, Modelled):
            value = value.batch
        table = value if isinstance(value, pa.Table) else value.table
        return table.get_total_buffer_size()


for _batch_type in (ReadTable, Steps, EpisodeBatch, Modelled, Sums, FitSums):
    beam.coders.registry.register_coder(_batch_type, BatchCoder)
