"""Delta and Iceberg tables, written by their own libraries, give their live rows and no others."""

import datetime
import json
import shutil
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from ope_beam import Config, InputError, evaluate, load
from tests.log_files import decisions, write
from tests.samples import assert_same_results, changed, log_of

BANDIT = Config(bandit=True)
DEAD = decisions(reward=1000.0, shop="a")
FIRST, SECOND = decisions(seed=1, shop="a"), decisions(seed=2, shop=["a/b %é", None] * 50)
LIVE = pa.concat_tables([FIRST, SECOND]).filter(pc.field("reward") > 0)
pytestmark = pytest.mark.filterwarnings("ignore:Delete operation did not match")


def delta():
    return pytest.importorskip("deltalake", reason="needs the delta extra")


def iceberg_table(tmp_path, schema, **properties):
    pytest.importorskip("pyiceberg", reason="needs the iceberg extra")
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("logs")
    return catalog.create_table("logs.table", schema, f"file://{tmp_path}/table", properties=properties)


def rewritten_delta(tmp_path, **settings):
    """Its folder and its live rows, after an overwrite, a delete and a compaction."""
    folder = tmp_path / "table"
    delta().write_deltalake(folder, DEAD, partition_by=["shop"], **settings)
    delta().write_deltalake(folder, FIRST, mode="overwrite")
    delta().write_deltalake(folder, SECOND.slice(0, 50), mode="append")
    delta().DeltaTable(folder).create_checkpoint()
    delta().write_deltalake(folder, SECOND.slice(50), mode="append")
    delta().DeltaTable(folder).delete("reward <= 0")
    if not settings:
        delta().DeltaTable(folder).optimize.compact()
    return folder, LIVE


def rewritten_iceberg(tmp_path):
    table = iceberg_table(tmp_path, DEAD.schema)
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(DEAD)
    table.overwrite(FIRST)
    table.append(SECOND)
    table.delete("reward <= 0")
    table.overwrite(table.scan().to_arrow())
    return tmp_path / "table", LIVE


@pytest.fixture(params=[rewritten_delta, rewritten_iceberg])
def folder(request, tmp_path):
    (tmp_path / "lake").mkdir()
    return request.param(tmp_path / "lake")[0]


def assert_reads(log, rows, config=BANDIT):
    assert_same_results(evaluate(log, config), evaluate(rows, config))


def test_the_command_reads_the_live_rows_and_records_the_version(cli, tmp_path, folder):
    assert f"{len(LIVE)} rows, all checked" in cli("check", folder, "--bandit")[1]
    assert cli("evaluate", folder, "--bandit", "--segment", "shop", "--output", tmp_path / "out")[0] == 0
    stored = load(tmp_path / "out")
    assert_same_results(stored, evaluate(LIVE, Config(bandit=True, segments=["shop"])))
    assert len(stored.run["files"]) == 3
    assert stored.run["table_versions"] == evaluate(folder, BANDIT).run["table_versions"]
    about = stored.run["table_versions"][str(folder)]
    if about["format"] == "delta":
        assert about["version"] == delta().DeltaTable(folder).version()
    else:
        assert about["version"] == json.loads(max(folder.glob("metadata/*.json")).read_text())["current-snapshot-id"]


def test_no_way_of_naming_it_reads_a_dead_file(tmp_path, folder):
    (tmp_path / "link").symlink_to(folder)
    for log in (
        folder.parent,
        folder.parent / "*",
        folder.parent / "**/*.parquet",
        folder / "**/*.parquet",
        tmp_path / "link",
        [folder, tmp_path / "link"],
        list(folder.iterdir()),
        list(folder.rglob("*.parquet")),
    ):
        assert_reads(log, LIVE)
    (partition,) = folder.rglob("shop=a")
    assert_reads(partition, LIVE.filter(pc.field("shop") == "a"), Config(bandit=True, segments=["shop"]))
    dead = {str(path) for path in partition.iterdir()} - set(evaluate(folder, BANDIT).run["files"])
    with pytest.raises(InputError, match="none of them is live"):
        evaluate(min(dead), BANDIT)
    with pytest.raises(InputError, match="No file matches"):
        evaluate([folder, folder.parent / "**/*.orc"], BANDIT)
    with pytest.raises(InputError, match="No live file"):
        evaluate([folder, folder / "shop=z"], BANDIT)


def test_a_deleted_partition_does_not_truncate_the_episodes_of_the_day_before(tmp_path):
    times = [datetime.datetime(2026, 3, 1, 23), datetime.datetime(2026, 3, 2, 1)]
    log = changed(log_of([(1, 1), (1, 1)]), timestamp=times, day=["1", "2"])
    delta().write_deltalake(tmp_path, log, partition_by=["day"])
    partitions, config = [tmp_path / "day=1", tmp_path / "day=2"], Config(starts_in=("2026-03-01", "2026-03-02"))
    assert evaluate(partitions, config).run["counts"]["used"] == 2
    delta().DeltaTable(tmp_path).delete("day = '2'")
    with pytest.raises(InputError, match="day=2 were deleted from the table"):
        evaluate(partitions, config)


def test_a_moved_table_is_read_where_it_is_and_a_lost_file_is_missed(tmp_path, folder):
    moved = shutil.move(folder, tmp_path / "moved here")
    assert_reads(moved, LIVE)
    lost = next(iter(evaluate(moved, BANDIT).run["files"]))
    shutil.move(lost, tmp_path / "lost")
    with pytest.raises(InputError, match="Cannot open"):
        evaluate(moved, BANDIT)


def test_without_the_extra_a_table_is_refused(monkeypatch, folder):
    from ope_beam.io import warehouse

    for extra in ("delta", "iceberg"):
        monkeypatch.delattr(warehouse, extra, raising=False)
        monkeypatch.setitem(sys.modules, f"{warehouse.__name__}.{extra}", None)
    with pytest.raises(InputError, match=r"Install ope-beam\[(delta|iceberg)\]"):
        evaluate(folder / "**/*.parquet", BANDIT)


def test_a_damaged_table_is_refused(folder):
    max(folder.glob("*/*.json")).write_text("{")
    with pytest.raises(InputError, match="Cannot read the table"):
        evaluate(folder, BANDIT)


@pytest.mark.parametrize("marker", [".hoodie", "_spark_metadata"])
@pytest.mark.parametrize("log", ["", "t", "t/day=1", "t/*/*.parquet", "*/*/*.parquet", "t/day=1/a.parquet"])
def test_tables_that_are_not_read_are_refused(tmp_path, marker, log):
    write(FIRST, tmp_path / "t/day=1/a.parquet")
    (tmp_path / "t" / marker).mkdir()
    with pytest.raises(InputError, match=r"(Hudi|Spark).* export them"):
        evaluate(tmp_path / log, BANDIT)


def test_a_folder_that_is_only_called_metadata_is_no_table(tmp_path):
    write(FIRST, tmp_path / "metadata/a.parquet")
    assert_reads(tmp_path, FIRST)


@pytest.mark.parametrize("mode", ["name", "id"])
def test_delta_column_mapping(tmp_path, mode):
    folder, live = rewritten_delta(tmp_path, configuration={"delta.columnMapping.mode": mode})
    assert_reads(folder, live, Config(bandit=True, segments=["shop"]))


def test_delta_partitions_keep_their_types_and_added_columns_are_null_before(tmp_path):
    early = changed(FIRST, day=[datetime.date(2026, 3, 1)] * 100, tier=7, paid=True)
    late = changed(early, reward=SECOND["reward"], user=[{"plan": "pro"}] * 100)
    delta().write_deltalake(tmp_path, early, partition_by=["day", "tier", "paid", "behavior_prob"])
    delta().write_deltalake(tmp_path, late, mode="append", schema_mode="merge")
    rows = pa.concat_tables([early, late], promote_options="default")
    assert_reads(tmp_path, rows, Config(bandit=True, segments=["day", "tier", "paid", "user.plan"]))


def commit(folder, action):
    version = delta().DeltaTable(folder).version() + 1
    (folder / f"_delta_log/{version:020}.json").write_text("".join(json.dumps(each) + "\n" for each in action))


def test_an_unknown_delta_feature_is_refused(tmp_path):
    delta().write_deltalake(tmp_path, FIRST)
    features = {"readerFeatures": ["fromTheFuture"], "writerFeatures": ["fromTheFuture"]}
    commit(tmp_path, [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}])
    with pytest.raises(InputError, match="fromTheFuture"):
        evaluate(tmp_path, BANDIT)


def test_a_table_may_hold_rows_twice_or_none(tmp_path):
    for _ in range(2):
        delta().write_deltalake(tmp_path, FIRST, mode="append")
    assert_reads(tmp_path, pa.concat_tables([FIRST, FIRST]))
    delta().DeltaTable(tmp_path).delete()
    with pytest.raises(InputError, match="no rows"):
        evaluate(tmp_path, BANDIT)


@pytest.mark.parametrize("has_field_ids", [True, False])
def test_iceberg_columns_are_followed_through_renames_and_drops(tmp_path, has_field_ids):
    rows = changed(FIRST, net=SECOND["reward"], u=5.0, user=[{"plan": "pro"}] * 100)
    table = iceberg_table(tmp_path, rows.schema)
    if has_field_ids:
        table.append(rows)
    else:
        table.add_files([str(write(rows, tmp_path / "outside/a.parquet"))])
    with table.update_schema() as schema:
        schema.rename_column("reward", "gross").rename_column("user.plan", "tier")
        schema.delete_column("u").delete_column("shop")
    with table.update_schema() as schema:
        schema.rename_column("net", "reward").union_by_name(pa.schema({"shop": pa.string()}))
    expected = table.scan().to_arrow()
    assert expected["reward"] == SECOND["reward"]
    assert_reads(tmp_path / "table", expected, Config(bandit=True, segments=["shop", "user.tier"]))


def test_iceberg_metadata_that_leaves_a_doubt_must_be_named(tmp_path):
    folder, live = rewritten_iceberg(tmp_path)
    *_, earlier, current = sorted(folder.glob("metadata/*.json"))
    shutil.copy(earlier, current.with_name(f"{current.name[:6]}lost.metadata.json"))
    with pytest.raises(InputError, match="Give the metadata file"):
        evaluate(folder, BANDIT)
    assert_reads(current, live)
    with pytest.raises(InputError, match="two versions"):
        evaluate([earlier, current], BANDIT)


def test_an_iceberg_table_that_was_made_again_is_not_taken_for_the_old_one(tmp_path):
    folder, _ = rewritten_iceberg(tmp_path)
    iceberg_table(tmp_path, FIRST.schema).append(FIRST)
    with pytest.raises(InputError, match="more than one Iceberg table"):
        evaluate(folder, BANDIT)


def test_a_link_into_a_table_is_refused(tmp_path):
    for rows in (DEAD, FIRST):
        delta().write_deltalake(tmp_path / "table", rows, partition_by=["shop"], mode="overwrite")
    (tmp_path / "chosen").mkdir()
    (tmp_path / "chosen" / "shop=a").symlink_to(tmp_path / "table" / "shop=a")
    with pytest.raises(InputError, match="leads into the table"):
        evaluate(tmp_path / "chosen", BANDIT)
    assert_reads(tmp_path / "table" / "shop=a", FIRST)


def test_a_delta_partition_includes_its_files_in_other_directories(tmp_path):
    """With column mapping, Spark writes later files below a random prefix."""
    delta().write_deltalake(tmp_path, pa.concat_tables([FIRST, SECOND]), partition_by=["shop"])
    later = decisions(seed=3, shop=["a", "a/b %é", None, "z"] * 25)
    actions = []
    for index, shop in enumerate(["a", "a/b %é", None, "z"]):
        path = write(later.drop_columns("shop").take(list(range(index, 100, 4))), tmp_path / f"x{index}/later.parquet")
        details = {"size": path.stat().st_size, "modificationTime": 0, "dataChange": True}
        actions.append({"add": {"path": f"x{index}/later.parquet", "partitionValues": {"shop": shop}, **details}})
    commit(tmp_path, actions)
    rows = pa.concat_tables([FIRST, SECOND, later])
    for pattern, condition in {
        "shop=a": pc.field("shop") == "a",
        "shop=a/*.parquet": pc.field("shop") == "a",
        "shop=a%2Fb%20%25%C3%A9": pc.field("shop") == "a/b %é",
        "shop=__HIVE_DEFAULT_PARTITION__": pc.field("shop").is_null(),
        "shop=z": pc.field("shop") == "z",
        "shop=*": pc.scalar(True),
    }.items():
        assert_reads(tmp_path / pattern, rows.filter(condition))


def test_an_iceberg_partition_includes_its_files_in_the_object_storage_layout(tmp_path):
    table = iceberg_table(tmp_path, FIRST.schema)
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(FIRST)
    with table.transaction() as transaction:
        transaction.set_properties({"write.object-storage.enabled": "true"})
    later = decisions(seed=3, shop=["a", "b"] * 50)
    table.append(later)
    expected = pa.concat_tables([FIRST, later]).filter(pc.field("shop") == "a")
    assert_reads(tmp_path / "table/data/shop=a", expected)
    assert_reads(tmp_path / "t*/data/shop=a", expected)
    assert_reads(tmp_path.parent / f"{tmp_path.name}*/table/data/shop=a/*.parquet", expected)


def test_a_partition_is_refused_if_older_files_are_not_partitioned(tmp_path):
    table = iceberg_table(tmp_path, FIRST.schema)
    table.append(FIRST)
    with table.update_spec() as spec:
        spec.add_identity("shop")
    table.append(changed(SECOND, shop="a"))
    with pytest.raises(InputError, match=r"may hold rows of it too.*'shop'"):
        evaluate(tmp_path / "table/data/shop=a", BANDIT)
    assert evaluate(tmp_path / "table", {"bandit": True, "where": ["shop=a"]}).run["counts"]["used"] == 200
