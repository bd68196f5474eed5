"""Values have the table's current types and defaults, and only harmless Delta features are accepted."""

import datetime
import json
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InputError, evaluate
from ope_beam.io.warehouse.projection import Projection, TableField, build_columns
from tests.io import table_helpers as tables
from tests.io.table_helpers import copy_spark_table, read_batches, read_rows
from tests.io.test_warehouse_tables import iceberg_table
from tests.log_files import decisions
from tests.samples import assert_same_results

BANDIT = Config(bandit=True)
DAY = datetime.date(2026, 3, 1)
MIDNIGHT = datetime.datetime(2026, 3, 1)


def write_delta_with_changed_type(directory, values, new_type, **options):
    tables.deltalake.write_deltalake(directory, pa.table({"id": range(len(values)), "x": values}), **options)
    (metadata,) = tables.read_actions(directory, "metaData")
    schema = json.loads(metadata["schemaString"])
    field = schema["fields"][1]
    field |= {"type": new_type, "metadata": {"delta.typeChanges": [{"fromType": field["type"], "toType": new_type}]}}
    protocol = tables.build_protocol("typeWidening-preview", "timestampNtz")
    tables.commit_actions(directory, protocol, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


@pytest.mark.parametrize(
    "features",
    [
        ["typeWidening-preview"],
        ["variantType-preview"],
        ["variantType", "variantShredding"],
        ["variantType-preview", "variantShredding-preview"],
    ],
)
def test_harmless_reader_features_are_accepted(tmp_path, features):
    tables.deltalake.write_deltalake(tmp_path, decisions())
    tables.commit_actions(tmp_path, tables.build_protocol(*features))
    assert_same_results(evaluate(tmp_path, BANDIT), evaluate(decisions(), BANDIT))


@pytest.mark.parametrize("feature", ["catalogManaged", "catalogOwned-preview", "adaptiveMetadata-preview"])
def test_reader_features_that_change_the_live_files_are_refused(tmp_path, feature):
    tables.deltalake.write_deltalake(tmp_path, decisions())
    (metadata,) = tables.read_actions(tmp_path, "metaData")
    metadata["configuration"] = {"delta.enableInCommitTimestamps": "true"}
    protocol = tables.build_protocol(feature)
    protocol["protocol"]["writerFeatures"] = [feature, "inCommitTimestamp"]
    tables.commit_actions(tmp_path, {"commitInfo": {"inCommitTimestamp": 1}}, protocol, {"metaData": metadata})
    with pytest.raises(InputError, match=r"(?i)catalog.?managed|catalogOwned|adaptiveMetadata"):
        evaluate(tmp_path, BANDIT)


@pytest.mark.parametrize(
    ("values", "new_type", "expected"),
    [
        (pa.array([-128, None], pa.int8()), "short", pa.array([-128, None], pa.int16())),
        (pa.array([2**31 - 1], pa.int32()), "double", pa.array([2.0**31 - 1])),
        (pa.array([2**63 - 1]), "decimal(22,2)", pa.array([Decimal(2**63 - 1)], pa.decimal128(22, 2))),
        (pa.array([datetime.date.max]), "timestamp_ntz", pa.array([datetime.datetime(9999, 12, 31)])),
    ],
)
def test_extreme_values_are_widened_exactly(tmp_path, values, new_type, expected):
    write_delta_with_changed_type(tmp_path, values, new_type)
    (batch,) = read_batches(tmp_path)
    assert batch["x"].chunk(0) == expected


@pytest.mark.parametrize(
    ("value", "new_type"),
    [(0.1, "float"), (1.0, "long"), (1, "string"), ("1", "long"), (1, "timestamp"), ({"a": 1}, "long")],
)
def test_type_change_that_is_no_widening_is_refused_if_the_column_is_used(tmp_path, value, new_type):
    write_delta_with_changed_type(tmp_path, [value], new_type)
    assert read_rows(tmp_path, {"id": "id"}) == [{"id": 0}]
    with pytest.raises(InputError, match=r"stores (the column )?'x' as"):
        read_rows(tmp_path)


@pytest.mark.parametrize(("value", "new_type"), [(DAY, "timestamp_ntz"), (Decimal("1.5"), "decimal(6,3)")])
def test_widened_partition_that_deltalake_cannot_parse_is_refused(tmp_path, value, new_type):
    write_delta_with_changed_type(tmp_path, [value], new_type, partition_by=["x"])
    with pytest.raises(InputError, match=r"partition value that deltalake cannot convert.* export them"):
        read_rows(tmp_path)


def test_float_partition_with_two_readings_as_a_double_is_refused_if_it_is_used(tmp_path):
    write_delta_with_changed_type(tmp_path, pa.array([0.1], pa.float32()), "double", partition_by=["x"])
    assert read_rows(tmp_path) == [{"id": 0, "x": 0.1}]
    (add_action,) = tables.read_actions(tmp_path, "add")
    # What deltalake reads from a checkpoint that Spark wrote before the widening.
    tables.commit_actions(tmp_path, {"add": add_action | {"partitionValues": {"x": "0.10000000149011612"}}})
    assert read_rows(tmp_path, {"id": "id"}) == [{"id": 0}]
    with pytest.raises(InputError, match="'x' has inexact partition values"):
        read_rows(tmp_path, {"x": "label"})


def test_columns_of_the_current_type_are_not_copied():
    batch = pa.table({"number": [0.5], "text": ["a"], "label": pa.array(["a"]).dictionary_encode(), "list": [[1]]})
    table_schema = pa.schema(
        {"number": pa.float64(), "text": pa.large_string(), "label": pa.string(), "list": pa.large_list(pa.int64())}
    )
    table_columns = build_columns(table_schema, lambda field: TableField([field.name]))
    projected = Projection(table_columns, dict.fromkeys(table_columns, "any"), {}, batch.schema, "file").apply(batch)
    assert projected.schema == batch.schema
    for actual, stored in zip(projected.columns, batch.columns):
        assert actual.chunk(0).buffers()[-1].address == stored.chunk(0).buffers()[-1].address


@pytest.mark.parametrize("is_in_file", [True, False])
def test_iceberg_date_is_promoted_to_timestamp(tmp_path, is_in_file):
    rows = pa.table({"id": [0], "day": [DAY]})
    table = iceberg_table(tmp_path, rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(rows)
    if not is_in_file:
        (path,) = tmp_path.rglob("*.parquet")
        pq.write_table(pq.ParquetFile(path).read(["id"]), path)
    tables.edit_schema_fields(tmp_path / "table", lambda fields: fields[1].update(type="timestamp"))
    assert read_rows(tmp_path / "table") == [{"id": 0, "day": MIDNIGHT}]


@pytest.mark.parametrize("format_version", ["1", "2"])
def test_iceberg_partition_values_supply_the_columns_that_a_file_lacks(tmp_path, format_version):
    values = {"flag": True, "text": "a/b", "day": DAY, "time": MIDNIGHT, "price": Decimal("1.5"), "data": b"a"}
    rows = pa.Table.from_pylist([{"id": 0, **values}, {"id": 1}])
    table = iceberg_table(tmp_path, rows.schema, **{"format-version": format_version})
    with pytest.raises(InputError, match="no rows"):
        evaluate(tmp_path / "table", BANDIT)
    with table.update_spec() as spec:
        for name in values:
            spec.add_identity(name)
    table.append(rows)
    for path in tmp_path.rglob("*.parquet"):
        pq.write_table(pq.ParquetFile(path).read(["id"]), path)
    assert read_rows(tmp_path / "table") == rows.to_pylist()


def add_iceberg_field(tmp_path, field_type, default):
    directory = copy_spark_table("iceberg_deletion_vectors", tmp_path)
    field = {"id": 100, "name": "x", "type": field_type, "required": False}
    defaults = {"initial-default": default, "write-default": default}
    tables.edit_schema_fields(directory, lambda fields: fields.append(field | defaults))
    return directory


@pytest.mark.parametrize(
    ("field_type", "default", "expected"),
    [
        ("boolean", False, False),
        ("long", 0, 0),
        ("double", 1, 1.0),
        ("string", "", ""),
        ("decimal(4, 2)", "1.50", Decimal("1.50")),
        ("date", "2026-03-01", DAY),
        ("time", "12:30:00", datetime.time(12, 30)),
        ("timestamp", "2026-03-01T00:00:00", MIDNIGHT),
        ("timestamptz_ns", "2026-03-01T00:00:00.000000000+00:00", MIDNIGHT.replace(tzinfo=datetime.UTC)),
        ("binary", "00ff", b"\x00\xff"),
        ("uuid", str(uuid.UUID(int=7)), uuid.UUID(int=7)),
    ],
)
def test_initial_default_of_each_primitive_type_is_read(tmp_path, field_type, default, expected):
    assert {row["x"] for row in read_rows(add_iceberg_field(tmp_path, field_type, default))} == {expected}


@pytest.mark.parametrize(("struct_default", "expected"), [(None, None), ({}, 7)])
def test_field_of_an_added_struct_has_its_default_only_if_the_struct_has_one(tmp_path, struct_default, expected):
    field = {"id": 101, "name": "y", "type": "int", "required": False, "initial-default": 7}
    directory = add_iceberg_field(tmp_path, {"type": "struct", "fields": [field]}, struct_default)
    assert {row["x.y"] for row in read_rows(directory)} == {expected}


def test_default_of_a_list_is_refused_only_if_the_column_is_used(tmp_path):
    list_type = {"type": "list", "element-id": 101, "element": "int", "element-required": False}
    directory = add_iceberg_field(tmp_path, list_type, [1])
    assert read_rows(directory) == tables.read_expected_rows("iceberg_deletion_vectors").to_pylist()
    with pytest.raises(InputError, match=r"'x' has the initial-default \[1\]"):
        evaluate(directory, Config(bandit=True, segments=["x"]))


def test_field_added_to_a_list_of_steps_is_null_in_each_step(tmp_path):
    step = {"reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25}
    early = pa.table({"episode_id": [1, 2], "steps": [[step, step], [step]]})
    late = pa.table({"episode_id": [3], "steps": [[step | {"shop": "a"}]]})
    tables.deltalake.write_deltalake(tmp_path, early)
    tables.deltalake.write_deltalake(tmp_path, late, mode="append", schema_mode="merge")
    roles = {role: f"steps.{role}" for role in step}
    config = Config(episode_rows=True, columns=roles, segments=["steps.shop"])
    expected = pa.concat_tables([early, late], promote_options="permissive")
    assert_same_results(evaluate(tmp_path, config), evaluate(expected, config))
