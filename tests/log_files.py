"""Writes a table in each format and form."""

import bz2
import gzip
import json
import lzma

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv, orc

from tests.samples import changed

_AVRO = {pa.int64(): "long", pa.int32(): "int", pa.float64(): "double", pa.string(): "string", pa.bool_(): "boolean"}


def _avro_type(kind, name):
    if pa.types.is_struct(kind):
        fields = [{"name": field.name, "type": ["null", _avro_type(field.type, field.name)]} for field in kind]
        return {"type": "record", "name": name, "fields": fields}
    return {"type": "array", "items": _avro_type(kind.value_type, name)} if pa.types.is_list(kind) else _AVRO[kind]


def _avro(table, path):
    with open(path, "wb") as file:
        schema = _avro_type(pa.struct(table.schema), "row")
        fastavro.writer(file, schema, table.to_pylist(), codec="deflate", sync_interval=2000)


def _arrow(new):
    def write(table, path):
        with new(str(path), table.schema) as writer:
            writer.write_table(table, max_chunksize=100)

    return write


WRITERS = {
    "parquet": lambda table, path: pq.write_table(table, path, row_group_size=100),
    "orc": lambda table, path: orc.write_table(table, path, batch_size=100, stripe_size=1024),
    "arrow": _arrow(pa.ipc.new_file),
    "arrows": _arrow(pa.ipc.new_stream),
    "avro": _avro,
    "csv": csv.write_csv,
    "tsv": lambda table, path: csv.write_csv(table, path, csv.WriteOptions(delimiter="\t")),
    "jsonl": lambda table, path: path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist())),
}
_COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": pa.Codec("zstd").compress,
    "lz4": pa.Codec("lz4").compress,
}


def write(table, path):
    """In the format and with the compression that the name ends in."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _, ending, *codecs = path.name.split(".")
    WRITERS[ending](table, path)
    for codec in codecs:
        path.write_bytes(_COMPRESSORS[codec](path.read_bytes()))
    return path


def episode_rows(log, single=("episode_id",)):
    """A row per episode. The columns of `single` keep their first value, and the others become lists."""
    log = log.sort_by([("episode_id", "ascending"), ("step", "ascending")])
    starts = np.flatnonzero(log["step"].to_numpy() == 0)
    offsets = np.append(starts, len(log))
    return pa.table(
        {
            name: column.take(starts) if name in single else pa.ListArray.from_arrays(offsets, column.combine_chunks())
            for name, column in zip(log.column_names, log.columns)
            if name != "step"
        }
    )


def decisions(rows=100, seed=0, **columns):
    """A bandit log whose rewards differ from every other seed's."""
    reward = np.random.default_rng(seed).normal(1, 1, rows)
    return changed(pa.table({"reward": reward}), **{"behavior_prob": 0.5, "target_prob": 0.5, **columns})


def contents(folder):
    """Every file below a folder, hidden ones too."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
