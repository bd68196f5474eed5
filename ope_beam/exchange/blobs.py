"""A blob is some rows of one partition as an Arrow stream. Their tally travels in the schema's metadata."""

import msgspec
import pyarrow as pa

from ope_beam.checking.steps import Steps
from ope_beam.tally import NOTHING, Tally
from ope_beam.values import columns

_SMALL_DICTIONARY = 256  # values
_TALLY = b"tally"
_READING = pa.ipc.IpcReadOptions(use_threads=False)


def trimmed(column: columns.Column) -> columns.Column:
    """With only the values in use left in a large dictionary, which a few rows would otherwise carry whole."""
    if not pa.types.is_dictionary(column.type):
        return column
    array = columns.flat(column)
    if len(array.dictionary) <= _SMALL_DICTIONARY:
        return array
    recoded = array.indices.dictionary_encode()  # its dictionary is the codes in use
    return pa.DictionaryArray.from_arrays(recoded.indices, array.dictionary.take(recoded.dictionary), safe=False)


def write(steps: Steps, codec: str | None = None) -> pa.Buffer:
    metadata = None if steps.tally is NOTHING else {_TALLY: msgspec.json.encode(steps.tally)}
    table = pa.table(list(map(trimmed, steps.table.columns)), steps.table.column_names, metadata=metadata)
    return stream_of(table.to_batches(), table.schema, codec)


def stream_of(batches: list[pa.RecordBatch], schema: pa.Schema, codec: str | None = None) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, schema, options=pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return sink.getvalue()


def read(blob: bytes | pa.Buffer) -> Steps:
    table = pa.ipc.open_stream(blob, options=_READING).read_all()
    metadata = table.schema.metadata
    tally = msgspec.json.decode(metadata[_TALLY], type=Tally) if metadata else NOTHING
    return Steps(table, tally)
