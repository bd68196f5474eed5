"""Rows and counts come through the exchange once each, whatever the disk does."""

import errno
import os
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ope_beam import Config, load
from ope_beam.checking.steps import Steps
from ope_beam.exchange import shuffle, spill, spill_files, spill_writer, strips
from ope_beam.stages import Stages
from ope_beam.tally import Tally
from tests.samples import changed, estimate, log_of, ragged_log

LOG = ragged_log(episodes=900)


LOG = changed(LOG, name=[f"value {index % 700}" for index in range(len(LOG))])


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(shuffle, "_SENT_TOGETHER", 30_000)
    monkeypatch.setattr(spill_writer, "_WRITTEN_TOGETHER", 30_000)
    monkeypatch.setattr(spill_writer, "_PARCEL_BYTES", 20_000)
    monkeypatch.setattr(spill_files, "_CACHED_BYTES", 30_000)


def sent(form, partitions=5):
    """Batches whose columns and dictionaries differ, and each partition's values."""
    stages, sender, values = Stages(Config(segments=["name", "country"])), form.sender(), {}
    tables = [LOG[start : start + 300] for start in range(0, len(LOG), 300)]
    tables[3] = changed(tables[3], reward=[None, *tables[3]["reward"].to_pylist()[1:]])
    batches = [stages.check([table]) for table in (*tables, LOG[:0])]
    for partition, value in [*(item for steps in batches for item in sender.send(steps, partitions)), *sender.rest()]:
        values.setdefault(partition, []).append(value)
    return Steps.joined(batches), values


def assert_arrives(form, partitions=5):
    whole, values = sent(form, partitions)
    parts = [Steps.joined(list(form.fetch(own))) for own in values.values()]
    received = Steps.joined(parts)
    assert received.tally == whole.tally
    first, second = (sorted(map(repr, each.table.to_pylist())) for each in (received, whole))
    assert first == second
    assert sum(len(part.table["episode_id"].unique()) for part in parts) == 900


@pytest.mark.parametrize("partitions", [1, 5])
def test_blobs_in_the_shuffle(partitions):
    assert_arrives(shuffle.Exchange(), partitions)


@pytest.mark.parametrize("partitions", [1, 5])
def test_blobs_in_files_in_and_past_the_cache(tmp_path, partitions):
    assert_arrives(spill.Spill(str(tmp_path)), partitions)
    assert {path.suffix for path in tmp_path.iterdir()} == {"", ".direct"}


@pytest.mark.parametrize("most_labels", [100, 1 << 18])
def test_columns_of_every_kind_arrive(tmp_path, monkeypatch, most_labels):
    """Batches are slices, and differ in their nulls and in how many labels the writer has seen by then."""
    monkeypatch.setattr(strips, "_MOST_LABELS", most_labels)
    rows = range(1200)
    columns = {
        "episode_id": pa.array([b"x" * (row % 30) + str(row % 90).encode() for row in rows]),
        "time": pa.array(rows, pa.timestamp("ns", "UTC")),
        "small": pa.array(rows, pa.uint16()),
        "gaps": [None if row == 700 else row / 2 for row in rows],
        "vector": pa.array([[row, -row] for row in rows], pa.list_(pa.float32(), 2)),
        "nested": [{"names": ["a"] * (row % 3)} for row in rows],
        "source": pa.array(["log"] * len(rows)).dictionary_encode(),
    }
    labels = [None if row % 500 == 7 else f"label {row // 3}" for row in rows]
    table = pa.table(columns)
    batches = [
        table[start : start + 100].append_column("label", pa.array(labels[start : start + 100]).dictionary_encode())
        for start in rows[::100]
    ]
    form = spill.Spill(str(tmp_path))
    sender = form.sender()
    for batch in batches:
        assert not sender.send(Steps(batch, Tally(counts={"read": len(batch)})), 3)
    received = Steps.joined(list(form.fetch(value for _, value in sender.rest())))
    assert received.tally.counts == {"read": len(rows)}
    assert sorted(received.table.to_pylist(), key=lambda row: row["small"]) == pa.concat_tables(batches).to_pylist()


def test_a_file_system_that_only_has_the_cache(tmp_path, monkeypatch):
    def opening(path, flags, mode, plain=os.open):
        if flags & getattr(os, "O_DIRECT", 0):
            raise OSError(errno.EINVAL, "Invalid argument")
        return plain(path, flags, mode)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", opening)
        assert_arrives(spill.Spill(str(tmp_path)))


def test_a_disk_that_falls_behind_is_left_to_the_cache(tmp_path, monkeypatch):
    free, append, wait = threading.Event(), spill_files.append, spill_files.Appender._wait
    direct = []

    def slow(path, data):  # it ends only once it is waited for
        if threading.current_thread() is not threading.main_thread():
            free.wait()
            direct.append(path.endswith(".direct"))
        append(path, data)

    def waiting(writer):
        free.set()
        wait(writer)
        free.clear()

    monkeypatch.setattr(spill_files, "append", slow)
    monkeypatch.setattr(spill_files.Appender, "_wait", waiting)
    monkeypatch.setattr(spill_writer, "_WRITTEN_TOGETHER", 10_000)
    assert_arrives(spill.Spill(str(tmp_path)))
    assert sum(direct) == spill_files._PATIENCE and not direct[-1]


def test_a_failed_write_fails_the_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr(spill.Spill, "_validate_directory", lambda self: None)  # it vanishes after that check
    with pytest.raises(FileNotFoundError):
        sent(spill.Spill(str(tmp_path / "gone")))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_names_the_remedy():
    with pytest.raises(OSError, match=r"No space left on device for the spill file /dev/full\. Give a --spill-dir"):
        spill_files.append("/dev/full", np.zeros(10, np.uint8))


def test_a_spill_file_that_was_cut_short_is_refused(tmp_path):
    form = spill.Spill(str(tmp_path))
    _, values = sent(form)
    for path in tmp_path.iterdir():
        os.truncate(path, 4096)
    with pytest.raises(OSError, match="cut short"):
        list(form.fetch(values[0]))


approx = pytest.approx


def test_one_episode_across_files_and_id_types(cli, tmp_path):
    log = log_of([(2, 1), (1, 1), (0.5, 1)], episode_id=-7)
    for index, kind in enumerate([pa.int32(), pa.int64(), pa.string()]):
        part = log.slice(index, 1)
        pq.write_table(changed(part, episode_id=part["episode_id"].cast(kind)), tmp_path / f"{index}.parquet")
    assert cli("evaluate", tmp_path / "*.parquet", "--output", tmp_path / "out", "--partitions", 50)[0] == 0
    row = estimate(load(tmp_path / "out"), "pdis")
    assert (row["episodes"], row["value"]) == (1, approx(5))
