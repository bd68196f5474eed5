"""Deletion vectors and position delete files remove exactly their rows, and damaged ones are refused."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, InputError, evaluate, storage
from ope_beam.io.files import read_piece
from ope_beam.io.formats import parquet
from ope_beam.io.formats.base import ReadSettings
from ope_beam.io.listing import LogReader
from ope_beam.io.small_table import read_table
from ope_beam.io.tasks import TaskPlanner
from ope_beam.transforms import shares
from tests.io import table_helpers as tables
from tests.io.table_helpers import copy_spark_table, list_pieces, read_batches, read_expected_rows, read_rows
from tests.log_files import decisions
from tests.samples import assert_same_results

BANDIT = Config(bandit=True)
ROWS = decisions(1000, id=np.arange(1000))
# The first and last rows, both sides of a row group's boundary, a whole row group, and scattered rows.
POSITIONS = sorted({0, 99, 100, 999, *range(300, 400), *range(500, 900, 7)})


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def opened_paths(monkeypatch):
    paths = []
    open_file = storage.opened
    monkeypatch.setattr(storage, "opened", lambda path: paths.append(path) or open_file(path))
    return paths


@pytest.mark.parametrize("storage_type", ["i", "u", "p"])
def test_each_storage_type_gives_the_rows_that_deltalake_keeps(directory, storage_type):
    live_rows = tables.write_delta_with_deletes(directory, ROWS, POSITIONS, storage_type)
    assert read_rows(directory) == live_rows.to_pylist()
    if storage_type != "p":
        (mask,) = pa.table(tables.deltalake.DeltaTable(directory).deletion_vectors())["selection_vector"].to_pylist()
        assert ROWS.filter(mask) == live_rows


@pytest.mark.parametrize("batch_rows", [2, 66, 200, 450])
@pytest.mark.parametrize("part_count", [1, 3, 10, 13])
def test_parts_and_batches_have_each_live_row_once(monkeypatch, directory, part_count, batch_rows):
    monkeypatch.setattr(parquet, "BATCH_ROWS", batch_rows)
    live_rows = tables.write_delta_with_deletes(directory, ROWS, POSITIONS)
    batches = read_batches(directory, part_count=part_count)
    assert all(map(len, batches))
    assert pa.concat_tables(batches).to_pylist() == live_rows.to_pylist()


def test_all_container_types_of_a_large_bitmap_are_applied(directory):
    random = np.random.default_rng(0)
    sparse, dense = random.choice(65_536, 50, replace=False), 65_536 + random.choice(65_536, 30_000, replace=False)
    positions = [*sparse.tolist(), *dense.tolist(), *range(140_000, 200_000)]
    rows = pa.table({"id": np.arange(210_000)})
    live_rows = tables.write_delta_with_deletes(directory, rows, positions, row_group_size=50_000)
    assert pa.concat_tables(read_batches(directory, part_count=3))["id"] == live_rows["id"]


def test_later_shares_have_each_live_row_once(directory):
    live_rows = tables.write_delta_with_deletes(directory, ROWS, POSITIONS)
    first = list(shares.split_all(read_batches(directory), growth=1, limit=4000))
    ranges = [item for item in first if isinstance(item, shares.RowRange)]
    reader, pieces = (
        LogReader(BANDIT, lambda _: lambda names: dict.fromkeys(names, "any")),
        tables.list_pieces(directory),
    )
    later = [
        batch
        for rows in ranges
        for batch in shares.take_rows(reader.read_task(pieces, rows.start), rows.count, "table")
    ]
    assert len(ranges) > 2
    assert pa.concat_tables([*first[: -len(ranges)], *later]).to_pylist() == live_rows.to_pylist()


def test_file_with_only_deleted_rows_contributes_nothing(cli, directory):
    tables.write_delta_with_deletes(directory, ROWS, range(1000))
    with pytest.raises(InputError, match="no rows"):
        evaluate(directory, BANDIT)
    assert "no rows" in cli("check", directory, "--bandit")[1]
    appended = decisions(seed=1, id=np.arange(100))
    tables.deltalake.write_deltalake(directory, appended, mode="append")
    assert_same_results(evaluate(directory, BANDIT), evaluate(appended, BANDIT))
    assert "100 rows, all checked" in cli("check", directory, "--bandit")[1]


def test_listed_pieces_keep_their_version_after_a_later_delete(directory):
    live_rows = tables.write_delta_with_deletes(directory, ROWS, POSITIONS)
    (piece,) = list_pieces(directory)
    (add_action,) = tables.read_actions(directory, "add", version=2)
    tables.attach_vector(directory, add_action, tables.write_vector(directory, range(999)))
    (batch,) = read_piece(piece, ReadSettings(), lambda names: {"id": "id"})
    assert batch["id"] == live_rows["id"]
    assert read_rows(directory) == ROWS.slice(999).to_pylist()


@pytest.mark.parametrize("name", ["delta_deletion_vectors", "iceberg_deletion_vectors", "iceberg_position_deletes"])
def test_listing_opens_no_delete_file(tmp_path, name):
    directory = copy_spark_table(name, tmp_path)
    delete_paths = [*directory.rglob("*.bin"), *directory.rglob("*-deletes.*")]
    for path in delete_paths:
        path.unlink()
    assert TaskPlanner(list_pieces(directory), ReadSettings()).rows > 0
    with pytest.raises(InputError, match=r"Cannot read the deleted rows of .* Restore the file") as error:
        evaluate(directory, BANDIT)
    assert any(str(path) in str(error.value) for path in delete_paths)


def test_row_estimate_excludes_deleted_rows(directory):
    live_rows = tables.write_delta_with_deletes(directory, ROWS, POSITIONS)
    assert TaskPlanner(list_pieces(directory), ReadSettings()).rows == pytest.approx(len(live_rows), abs=1)


def test_episodes_without_ids_get_distinct_ids(directory):
    steps = {"behavior_prob": [[0.5, 0.5]] * 1000, "target_prob": [[0.4, 0.7]] * 1000}
    rows = pa.table({"reward": [[float(index), 1.0] for index in range(1000)], **steps})
    live_rows = tables.write_delta_with_deletes(directory, rows, POSITIONS)
    (piece,) = list_pieces(directory)
    kinds = {"reward": "number", "episode_id": "id"}
    parts = [piece._replace(part=part, parts=3) for part in range(3)]
    batches = [batch for part in parts for batch in read_piece(part, ReadSettings(episode_rows=True), lambda _: kinds)]
    assert len(pa.concat_tables(batches)["episode_id"].unique()) == len(live_rows)
    config = Config(episode_rows=True)
    actual, expected = (evaluate(log, config).tables["estimates"]["value"] for log in (directory, live_rows))
    assert actual.to_pylist() == pytest.approx(expected.to_pylist())


def test_policy_table_has_no_deleted_row_or_action(directory):
    policy = pa.table({"action": ["retired", "a", "b", "b"], "probability": [1.0, 0.25, 0.5, 0.75]})
    live_rows = tables.write_delta_with_deletes(directory, policy, [0, 2])
    actual = read_table(str(directory), {"probability": "number"}, ["action"], "utf-8")
    assert actual.to_pylist() == live_rows.to_pylist()
    assert actual["action"].chunk(0).dictionary.to_pylist() == ["a", "b"]


@pytest.mark.parametrize("is_shallow", [True, False])
def test_table_and_its_clone_with_other_deletes_are_refused(tmp_path, directory, is_shallow):
    add_action = tables.write_delta_table(directory, ROWS)
    clone = shutil.copytree(directory, tmp_path / "clone")
    if is_shallow:
        tables.commit_actions(clone, {"remove": {"path": add_action["path"], "dataChange": True}})
        add_action["path"] = (directory / add_action["path"]).as_uri()
    tables.attach_vector(clone, add_action, tables.write_vector(clone, POSITIONS))
    assert len(read_rows(clone)) == len(ROWS) - len(POSITIONS)
    with pytest.raises(InputError, match="with different deletes"):
        evaluate([directory, clone], BANDIT)


def test_every_truncation_and_flipped_byte_of_a_stored_vector_is_refused(directory):
    tables.write_delta_with_deletes(directory, ROWS, [1, 5, 700])
    (path,) = directory.rglob("*.bin")
    (piece,) = list_pieces(directory)
    content = path.read_bytes()
    truncated = [content[:size] for size in range(len(content))]
    flipped = [content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :] for index in range(1, len(content))]
    for damaged in (*truncated, *flipped):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=f"Cannot read the deleted rows of .* from {path}"):
            list(read_piece(piece, ReadSettings(), lambda names: {"id": "id"}))


@pytest.mark.parametrize(
    ("storage_type", "positions", "changes", "message"),
    [
        ("u", [1, 2], {"cardinality": 3}, "2 positions, expected 3"),
        ("i", [1, 2], {"cardinality": 1}, "2 positions, expected 1"),
        ("u", [1, 2], {"sizeInBytes": 20}, "36 bytes, expected 20"),
        ("i", [1, 2], {"sizeInBytes": 40}, "36 bytes, expected 40"),
        ("i", [1, 2], {"sizeInBytes": 34}, "inline vector"),
        ("i", [1, 2], {"pathOrInlineDv": "0" * 45}, "magic number 00000000"),
        ("i", [1, 2], {"pathOrInlineDv": "~" * 45}, "inline vector"),
        ("u", [1, 2], {"offset": -4}, "deleted rows of|Cannot read the table"),
        ("u", [1, 2], {"storageType": "x"}, "Cannot read the table"),
        ("u", [1, 1000], {}, "deletes the position 1,000"),
        ("i", [2**32 + 1], {}, "deletes the position 4,294,967,297"),
    ],
)
def test_vector_that_contradicts_its_descriptor_is_refused(directory, storage_type, positions, changes, message):
    add_action = tables.write_delta_table(directory, ROWS)
    tables.attach_vector(directory, add_action, tables.write_vector(directory, positions, storage_type) | changes)
    with pytest.raises(InputError, match=message):
        evaluate(directory, BANDIT)


def test_replaced_data_file_is_refused(directory):
    tables.write_delta_with_deletes(directory, ROWS, [1])
    pq.write_table(ROWS.slice(1), next(directory.glob("*.parquet")))
    with pytest.raises(InputError, match="has 999 rows, but its table records 1,000"):
        evaluate(directory, BANDIT)


@pytest.mark.parametrize("pattern", ["*-deletes.puffin", "*-deletes.avro", "*-deletes.orc", "*-m*.avro", "snap-*.avro"])
def test_truncated_iceberg_file_is_refused(tmp_path, pattern):
    directory = copy_spark_table("iceberg_position_deletes", tmp_path)
    is_vector = "puffin" in pattern
    log = directory if is_vector else directory / "metadata/v13.metadata.json"
    paths = list(directory.rglob(pattern))
    for path in paths:
        path.write_bytes(path.read_bytes()[: 30 if is_vector else -20])
    with pytest.raises(InputError) as error:
        evaluate(log, BANDIT)
    assert any(str(path) in str(error.value) for path in paths)


def test_manifest_without_its_last_block_is_refused(tmp_path):
    directory = copy_spark_table("iceberg_deletion_vectors", tmp_path)
    for path in directory.glob("metadata/*-m*.avro"):
        content = path.read_bytes()
        path.write_bytes(content[: content.index(content[-16:]) + 16])
    with pytest.raises(InputError, match="has 0 live entries, expected"):
        evaluate(directory, BANDIT)


def test_position_delete_file_with_a_damaged_page_is_refused(tmp_path):
    directory = copy_spark_table("iceberg_position_deletes", tmp_path)
    for path in directory.rglob("*-deletes.parquet"):
        positions = pq.read_metadata(path).row_group(0).column(1)
        content = bytearray(path.read_bytes())
        content[
            (positions.dictionary_page_offset or positions.data_page_offset) + positions.total_compressed_size - 1
        ] ^= 1
        path.write_bytes(content)
    with pytest.raises(InputError, match=r"-deletes\.parquet: .*checksum"):
        evaluate(directory, BANDIT)


@pytest.mark.parametrize("file_format", ["PUFFIN", "PARQUET", "AVRO", "ORC"])
def test_delete_file_that_contradicts_its_record_count_is_refused(tmp_path, file_format):
    def increment_record_count(entry):
        if entry["data_file"]["content"] and entry["data_file"]["file_format"] == file_format:
            entry["data_file"]["record_count"] += 1

    directory = copy_spark_table("iceberg_position_deletes", tmp_path)
    tables.edit_manifest_entries(directory, increment_record_count)
    with pytest.raises(InputError, match=rf"-deletes\.{file_format.lower()}: .* expected"):
        evaluate(directory, BANDIT)


def test_two_vectors_for_one_data_file_are_refused(tmp_path):
    directory = copy_spark_table("iceberg_deletion_vectors", tmp_path)
    first_path = min(str(piece.path) for piece in list_pieces(directory))
    recorded_path = first_path.replace(str(tmp_path), "/tmp/spark-tables")

    def redirect_vector(entry):
        if entry["data_file"]["content"]:
            entry["data_file"]["referenced_data_file"] = recorded_path

    tables.edit_manifest_entries(directory, redirect_vector)
    with pytest.raises(InputError, match="deletion vectors, expected at most 1"):
        evaluate(directory, BANDIT)


def test_delete_manifest_with_data_files_is_refused(tmp_path):
    directory = copy_spark_table("iceberg_deletion_vectors", tmp_path)
    tables.edit_avro_records(next(directory.glob("metadata/snap-*")), lambda manifest: manifest.update(content=1))
    with pytest.raises(InputError, match="another content type"):
        evaluate(directory, BANDIT)


@pytest.mark.parametrize(("delete_sequence_number", "is_applied"), [(4, False), (5, True), (6, True)])
@pytest.mark.parametrize("name", ["iceberg_deletion_vectors", "iceberg_position_deletes"])
def test_positions_apply_to_data_of_the_same_or_an_earlier_commit(tmp_path, name, delete_sequence_number, is_applied):
    directory = copy_spark_table(name, tmp_path)
    tables.edit_manifest_entries(
        directory,
        lambda entry: entry.update(sequence_number=delete_sequence_number if entry["data_file"]["content"] else 5),
    )
    stored_row_count = sum(pq.read_metadata(piece.path).num_rows for piece in list_pieces(directory))
    assert len(read_rows(directory)) == (len(read_expected_rows(name)) if is_applied else stored_row_count)


def test_equality_deletes_do_not_apply_to_data_of_the_same_commit(tmp_path):
    directory = copy_spark_table("iceberg_compaction", tmp_path)
    tables.edit_manifest_entries(directory, lambda entry: entry.update(sequence_number=5))
    expected_ids = [row_id for row_id in range(200) if row_id % 7]
    assert [row["id"] for row in read_rows(directory / "metadata/v3.metadata.json")] == expected_ids


def test_equality_deletes_of_an_unpartitioned_spec_apply_to_every_partition(tmp_path):
    def relabel_unpartitioned_deletes(entry):
        if entry["data_file"]["content"] and not entry["data_file"]["partition"]:
            entry["data_file"]["content"] = 2

    directory = copy_spark_table("iceberg_position_deletes", tmp_path)
    tables.edit_manifest_entries(directory, relabel_unpartitioned_deletes)
    with pytest.raises(InputError, match="equality deletes"):
        evaluate(list(directory.glob("data/country=US/*")), BANDIT)


def test_shared_delete_file_is_decoded_once_for_all_tasks(opened_paths):
    pieces = list_pieces(tables.SPARK_TABLES / "iceberg_position_deletes/metadata/v13.metadata.json")
    for piece in pieces:
        list(read_piece(pickle.loads(pickle.dumps(piece)), ReadSettings(), lambda names: {"id": "id"}))
    delete_paths = {path for path in opened_paths if path.endswith("-deletes.parquet")}
    group_counts = {path: pq.read_metadata(path).num_row_groups for path in delete_paths}
    assert max(group_counts.values()) > 1
    assert {path: opened_paths.count(path) - 1 for path in delete_paths} == group_counts  # one is for the footer


def test_row_groups_of_other_data_files_are_not_decoded(opened_paths):
    pieces = list_pieces(tables.SPARK_TABLES / "iceberg_position_deletes/metadata/v13.metadata.json")
    piece = next(piece for piece in pieces if "country=US" in piece.path)
    list(read_piece(piece, ReadSettings(), lambda names: {"id": "id"}))
    delete_paths = [path for path in opened_paths if path.endswith("-deletes.parquet")]
    path = max(delete_paths, key=lambda path: pq.read_metadata(path).num_rows)
    assert 0 < delete_paths.count(path) - 1 < pq.read_metadata(path).num_row_groups
