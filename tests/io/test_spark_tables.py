"""Tables that Spark wrote give the rows that Spark reads from them. See `tests/spark_tables/make.py`."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ope_beam import Config, InputError, evaluate, load
from ope_beam.values import nesting
from tests.io.table_helpers import (
    SPARK_TABLES,
    copy_spark_table,
    flatten_rows,
    read_batches,
    read_expected_rows,
    read_rows,
)
from tests.samples import assert_same_results

# By the name of the expected rows.
SEGMENTS = {
    "delta_deletion_vectors": ["country"],
    "delta_column_mapping": ["country", "shop", "user.tier", "user.age"],
    "delta_type_widening": ["price", "basket.price", "amount", "day", "points", "score", "rate", "fee", "bonus"],
    "delta_variant": ["country"],
    "delta_int96": ["expiry", "contract.expiry"],
    "iceberg_deletion_vectors": ["country"],
    "iceberg_position_deletes": ["country"],
    "iceberg_position_deletes.v13": ["country"],
    "iceberg_compaction": ["country"],
    "iceberg_type_promotion": ["price", "basket.price", "rate", "channel", "basket.currency", "device.system"],
    "iceberg_variant": ["country"],
}


def get_log(name):
    table_name, _, version = name.partition(".")
    return SPARK_TABLES / table_name / (f"metadata/{version}.metadata.json" if version else "")


@pytest.mark.parametrize("part_count", [1, 3, 11])
@pytest.mark.parametrize("name", SEGMENTS)
def test_rows_equal_those_of_spark(name, part_count):
    assert read_rows(get_log(name), part_count=part_count) == flatten_rows(read_expected_rows(name))


@pytest.mark.parametrize("name", SEGMENTS)
def test_results_equal_those_of_sparks_rows(name):
    config = Config(bandit=True, segments=SEGMENTS[name])
    assert_same_results(evaluate(get_log(name), config), evaluate(read_expected_rows(name), config))


@pytest.mark.parametrize("name", ["delta_type_widening", "iceberg_type_promotion", "delta_int96"])
def test_numbers_and_times_have_sparks_types_in_every_file(name):
    expected = read_expected_rows(name)
    expected = nesting.select(expected, nesting.names(expected.schema))
    item_types = {field.name: nesting.item_type(field.type) for field in expected.schema}
    item_types = {column: dtype for column, dtype in item_types.items() if dtype != pa.string()}
    for batch in read_batches(get_log(name)):
        assert {column: nesting.item_type(batch[column].type) for column in item_types} == item_types


@pytest.mark.parametrize("column", ["basket.currency", "items.color", "device.system", "channel"])
def test_default_is_null_under_a_null_parent_when_no_sibling_is_requested(column):
    expected = nesting.select(read_expected_rows("iceberg_type_promotion"), ["id", column])
    assert read_rows(get_log("iceberg_type_promotion"), {"id": "id", column: "label"}) == expected.to_pylist()


@pytest.mark.parametrize("name", ["delta_deletion_vectors", "iceberg_deletion_vectors", "iceberg_position_deletes"])
def test_commands_count_and_evaluate_only_live_rows(cli, tmp_path, name):
    expected = read_expected_rows(name)
    assert f"{len(expected)} rows, all checked" in cli("check", get_log(name), "--bandit")[1]
    assert cli("evaluate", get_log(name), "--bandit", "--segment", "country", "--output", tmp_path / "out")[0] == 0
    assert_same_results(load(tmp_path / "out"), evaluate(expected, Config(bandit=True, segments=["country"])))


@pytest.mark.parametrize("name", ["delta_deletion_vectors", "iceberg_deletion_vectors"])
def test_labels_stay_dictionary_encoded_without_the_values_of_deleted_rows(name):
    batches = read_batches(get_log(name), {"country": "label"})
    assert {label for batch in batches for label in batch["country"].chunk(0).dictionary.to_pylist()} == {"DE", "US"}


def test_equality_deletes_are_refused_only_in_the_partition_that_they_apply_to(tmp_path):
    directory = copy_spark_table("iceberg_compaction", tmp_path)
    (directory / "metadata/v4.metadata.json").unlink()
    for log in (directory, directory / "data/country=DE"):
        with pytest.raises(InputError, match=r"equality-deletes\.parquet apply to .*country=DE.* rewrite_data_files"):
            evaluate(log, Config(bandit=True))
    expected = read_expected_rows("iceberg_compaction.v3").filter(pc.field("country") == "US")
    assert read_rows(directory / "data/country=US") == expected.to_pylist()


@pytest.mark.parametrize("column", ["payload", "context.details"])
@pytest.mark.parametrize("name", ["delta_variant", "iceberg_variant"])
def test_variant_column_is_refused_when_it_is_used(name, column):
    with pytest.raises(InputError, match=f"'{column}' has the variant type"):
        evaluate(get_log(name), Config(bandit=True, segments=[column]))


@pytest.mark.parametrize("name", ["delta_variant", "iceberg_variant"])
def test_variant_column_does_not_affect_a_policy_that_gets_every_column(name):
    def choose_uniformly(rows):
        return {"DE": [0.5] * len(rows["id"]), "US": [0.5] * len(rows["id"])}

    config = Config(bandit=True, columns={"action": "country"}, policies={"code": choose_uniformly})
    assert_same_results(evaluate(get_log(name), config), evaluate(read_expected_rows(name), config))
