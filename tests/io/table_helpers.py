"""Reads Delta and Iceberg tables row by row, and edits their metadata in ways that no Python library does."""

import json
import pickle
import shutil
import zlib
from base64 import z85encode
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_beam.io.files import read_piece
from ope_beam.io.finding import FileFinder
from ope_beam.io.formats.base import ReadSettings
from ope_beam.values import nesting

deltalake = pytest.importorskip("deltalake", reason="needs the delta extra")
pytest.importorskip("pyiceberg", reason="needs the iceberg extra")
pyroaring = pytest.importorskip("pyroaring", reason="needs the delta or iceberg extra")

SPARK_TABLES = Path(__file__).parents[1] / "spark_tables"


def copy_spark_table(name, tmp_path):
    return shutil.copytree(SPARK_TABLES / name, tmp_path / name)


def read_expected_rows(name):
    return pq.read_table(SPARK_TABLES / f"expected/{name}.parquet")


def list_pieces(log):
    """Pickled, as on their way to a worker."""
    return pickle.loads(pickle.dumps([file.piece for file in FileFinder(named_columns=None).find([str(log)])]))


def read_batches(log, kinds=None, part_count=1):
    """With every column by default. Each file is read in `part_count` parts."""
    return [
        batch
        for piece in list_pieces(log)
        for part in range(part_count)
        for batch in read_piece(
            piece._replace(part=part, parts=part_count),
            ReadSettings(),
            lambda names: kinds or dict.fromkeys(names, "any"),
        )
    ]


def read_rows(log, kinds=None, part_count=1):
    """As dicts with dotted names, sorted by id."""
    rows = [row for batch in read_batches(log, kinds, part_count) for row in batch.to_pylist()]
    return sorted(rows, key=lambda row: row["id"])


def flatten_rows(table):
    return nesting.select(table, nesting.names(table.schema)).to_pylist()


# Delta


def read_actions(directory, action_type, version=0):
    lines = (directory / f"_delta_log/{version:020}.json").read_text().splitlines()
    return [action[action_type] for action in map(json.loads, lines) if action_type in action]


def commit_actions(directory, *actions):
    version = max(int(path.name[:20]) for path in directory.glob("_delta_log/*.json")) + 1
    (directory / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))


def build_protocol(*features):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return {"protocol": versions | {"readerFeatures": features, "writerFeatures": features}}


def serialize_vector(positions):
    return bytes.fromhex("d1d33964") + pyroaring.BitMap64(positions).serialize()


def write_vector(directory, positions, storage_type="u"):
    """Returns the descriptor."""
    vector = serialize_vector(positions)
    descriptor = {"storageType": storage_type, "sizeInBytes": len(vector), "cardinality": len(positions)}
    if storage_type == "i":
        return descriptor | {"pathOrInlineDv": z85encode(vector + bytes(-len(vector) % 4)).decode()}
    if storage_type == "u":  # the example in Delta's protocol
        path = directory / "ab/deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin"
        text = "ab^-aqEH.-t@S}K{vb[*k^"
    else:
        path = directory.parent / "other table/100%.bin"
        text = path.as_uri()
    path.parent.mkdir(exist_ok=True)
    content = path.read_bytes() if path.exists() else b"\x01"
    path.write_bytes(content + len(vector).to_bytes(4) + vector + zlib.crc32(vector).to_bytes(4))
    return descriptor | {"pathOrInlineDv": text, "offset": len(content)}


def write_delta_table(directory, rows, row_group_size=100):
    """Returns the add action of its one data file. The table supports deletion vectors, but has none."""
    properties = deltalake.WriterProperties(max_row_group_size=row_group_size)
    deltalake.write_deltalake(directory, rows, writer_properties=properties)
    commit_actions(directory, build_protocol("deletionVectors"))
    (action,) = read_actions(directory, "add")
    return action


def attach_vector(directory, add_action, descriptor):
    remove_action = {"path": add_action["path"], "dataChange": True, "deletionVector": add_action.get("deletionVector")}
    commit_actions(directory, {"remove": remove_action}, {"add": add_action | {"deletionVector": descriptor}})


def write_delta_with_deletes(directory, rows, positions, storage_type="u", row_group_size=100):
    """Returns the live rows."""
    add_action = write_delta_table(directory, rows, row_group_size)
    attach_vector(directory, add_action, write_vector(directory, positions, storage_type))
    return rows.take(pa.array(sorted(set(range(len(rows))) - set(positions)), pa.int64()))


# Iceberg


def edit_avro_records(path, edit_record):
    with open(path, "rb") as file:
        reader = fastavro.reader(file)
        records = list(reader)
    for record in records:
        edit_record(record)
    with open(path, "wb") as file:
        fastavro.writer(file, json.loads(reader.metadata["avro.schema"]), records)


def edit_manifest_entries(directory, edit_entry):
    for path in directory.glob("metadata/*-m*.avro"):
        edit_avro_records(path, edit_entry)


def edit_schema_fields(directory, edit_fields):
    """`edit_fields` gets the top-level fields of the current schema, in JSON."""
    path = max(directory.glob("metadata/*.json"))
    metadata = json.loads(path.read_text())
    (schema,) = (schema for schema in metadata["schemas"] if schema["schema-id"] == metadata["current-schema-id"])
    edit_fields(schema["fields"])
    path.write_text(json.dumps(metadata))
