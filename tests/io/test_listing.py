"""Every row of a log is read once, whichever way its files are named, linked or copied."""

import gzip
import os
import shutil

import pytest

from ope_beam import Config, InputError, evaluate, load, merge
from tests.log_files import decisions, episode_rows, write
from tests.samples import assert_same_results, changed, estimate, ragged_log

BANDIT = Config(bandit=True)
TOP, DAY_1, DAY_2, DEEP, UNDERSCORED, BRACKETED = SHOWN = [
    "logs/a.parquet",
    "logs/day=1/b.parquet",
    "logs/day=2/c.pq",
    "logs/day=2/x/d.parquet",
    "logs/_day=3/e.parquet",
    "run[1]/f.parquet",
]
HIDDEN = [".day=1.tmp/b.parquet", "_temporary/0/day=1/b.parquet", "_tmp.day=1/b.parquet", ".a.parquet", "_a=1.parquet"]
TREE = [*SHOWN, "logs-old/a.parquet", *(f"logs/{name}" for name in HIDDEN)]
GLOBS = {
    "logs": {TOP, DAY_1, DAY_2, DEEP, UNDERSCORED},
    "logs/**": {TOP, DAY_1, DAY_2, DEEP, UNDERSCORED},
    "logs/**/*.parquet": {TOP, DAY_1, DEEP, UNDERSCORED},
    "logs/**.parquet": {TOP, DAY_1, DEEP, UNDERSCORED},
    "logs/*.parquet": {TOP},
    "logs/*/*.parquet": {DAY_1, UNDERSCORED},
    "logs/day=[!1]/": {DAY_2, DEEP},
    "logs/**/x": {DEEP},
    "l??s/?.parquet": {TOP},
    "run[1]/*.parquet": {BRACKETED},
    "run[1]/f.parquet": {BRACKETED},
}


def used(log, config=BANDIT):
    return evaluate(log, config).run["counts"]["used"]


def segments(log, name):
    rows = evaluate(log, Config(bandit=True, segments=[name])).estimates.to_pylist()
    return {row["segment_value"]: row["episodes"] for row in rows if row["segment"]}


@pytest.mark.parametrize(("pattern", "expected"), GLOBS.items())
def test_what_a_glob_selects(tmp_path, pattern, expected):
    for seed, name in enumerate(TREE):
        write(decisions(seed=seed), tmp_path / "file.parquet")
        os.renames(tmp_path / "file.parquet", tmp_path / name)
    run = evaluate(f"{tmp_path}/{pattern}", BANDIT).run
    assert {os.path.relpath(path, tmp_path) for path in run["files"]} == expected
    assert run["counts"]["used"] == 100 * len(expected)


def test_every_interface_lists_and_records_alike(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(decisions(), tmp_path / "logs/day=1/a.parquet")
    write(decisions(), tmp_path / "logs/.day=1.tmp/a.parquet")
    assert "1 file, 100 rows" in cli("check", "logs", "logs/*", "--bandit")[1]
    assert cli("evaluate", "logs", "logs/*", "--bandit", "--output", "out")[0] == 0
    stored, result = load("out"), evaluate(["logs", "logs/*"], BANDIT)
    assert all(stored.run[key] == result.run[key] for key in ("inputs", "files", "counts"))
    with pytest.raises(InputError, match=r"twice|both read"):
        merge([evaluate("logs", BANDIT), result])


def test_data_in_the_output_folder_is_read_and_results_are_not(cli, tmp_path):
    for seed, region in enumerate(["eu", "us"]):
        write(decisions(seed=seed), tmp_path / region / "part.parquet")
    for log in (tmp_path, tmp_path, tmp_path / "**/*.parquet"):
        assert cli("evaluate", log, "--bandit", "--output", tmp_path / "us", "--overwrite")[0] == 0
        assert load(tmp_path / "us").run["counts"]["used"] == 200
    assert "200 rows" in cli("check", tmp_path, "--bandit", "--output", tmp_path / "us")[1]


@pytest.mark.parametrize(
    "name",
    ["a.parquet.bak", "a.parquet.tmp", "a.parquet~", "a.parquet.v2", "x.tmp/b.parquet", "beam-temp-a-01/b.parquet"],
)
def test_a_backup_is_refused_whatever_it_holds(tmp_path, name):
    write(decisions(), tmp_path / "a.parquet")
    os.renames(write(decisions(50), tmp_path / "older.parquet"), tmp_path / name)
    config = Config(bandit=True, format="parquet")
    with pytest.raises(InputError, match="named like a backup"):
        evaluate(tmp_path, config)
    assert used(tmp_path / "*.parquet", config) == 100
    assert used(tmp_path / name, config) == 50
    assert used(tmp_path, Config(bandit=True, format="parquet", keep_copies=True)) == 150


def test_rotated_logs_are_no_backups(tmp_path):
    write(decisions(seed=1), tmp_path / "log.csv").rename(tmp_path / "log.csv.1")
    write(decisions(), tmp_path / "log.csv")
    assert used(tmp_path, Config(bandit=True, format="csv")) == 200


def test_links_to_a_file_count_once(tmp_path):
    path = write(decisions(), tmp_path / "day=1/a.parquet")
    os.link(path, tmp_path / "day=1/hard.parquet")
    (tmp_path / "a-soft.parquet").symlink_to(path)
    (tmp_path / "current").symlink_to(tmp_path / "day=1")
    (tmp_path / "day=1/up").symlink_to(tmp_path)
    assert segments(tmp_path, "day") == {"1": 100}


@pytest.mark.parametrize("name", ["day=1/b.csv", "day=2/a.csv", "elsewhere/a.csv", "day=1/a.csv.gz"])
def test_a_copy_of_rows_without_ids_is_refused(tmp_path, name):
    data = write(decisions(), tmp_path / "day=1/a.csv").read_bytes()
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(InputError, match=r"same content.*keep_copies=True"):
        evaluate(tmp_path, BANDIT)
    assert used(tmp_path, Config(bandit=True, keep_copies=True)) == 200


@pytest.mark.parametrize(
    ("log", "config"),
    [
        (decisions(event_id=range(100)), BANDIT),
        (decisions(id=range(100)), Config(bandit=True, event_id="id")),
        (ragged_log(), Config()),
        (episode_rows(ragged_log()), Config(episode_rows=True)),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_copy_of_rows_with_ids_counts_once(tmp_path, log, config):
    shutil.copy(write(log, tmp_path / "a.parquet"), tmp_path / "b.parquet")
    assert_same_results(evaluate(tmp_path, config), evaluate(log, config))


def test_a_copy_of_episodes_or_outcomes_without_ids_is_refused(tmp_path):
    for name in "ab":
        write(episode_rows(ragged_log()).drop_columns("episode_id"), tmp_path / f"episodes/{name}.parquet")
        write(decisions(event_id=range(100)), tmp_path / f"outcomes/{name}.parquet")
    with pytest.raises(InputError, match="same content"):
        evaluate(tmp_path / "episodes", Config(episode_rows=True))
    joining = Config(bandit=True, join_on=["event_id"], no_outcome="zero")
    with pytest.raises(InputError, match="same content"):
        evaluate(decisions(event_id=range(100)), joining, tmp_path / "outcomes")


def test_files_that_only_look_alike_all_count(tmp_path):
    for name in "ab":
        write(decisions(0), tmp_path / f"c={name}/empty.csv")
        write(decisions(2000, reward=[ord(name) % 2] + [1] * 1999), tmp_path / f"c={name}/same-end.csv")
        write(decisions(), tmp_path / f"c={name}/same.csv")
    assert segments(tmp_path, "c") == {"a": 2100, "b": 2100}
    assert used([tmp_path / "*/empty.csv", tmp_path / "*/same-end.csv"]) == 4000


@pytest.mark.parametrize("folder", ["v=2", "u=2", "Target_Prob_b=0.1", "user_id=3", "event_id=3"])
@pytest.mark.parametrize("log", ["", "logs", "logs/a.parquet", "logs/*.parquet"])
def test_a_folder_above_the_log_fills_no_role(tmp_path, folder, log):
    write(decisions(), tmp_path / folder / "logs/a.parquet")
    assert_same_results(evaluate(tmp_path / folder / log, BANDIT), evaluate(decisions(), BANDIT))


def test_a_folder_above_the_log_is_a_column_on_request(tmp_path):
    log = write(decisions(behavior_prob=None), tmp_path / "v=2/behavior_prob=0.5/day=7/logs/a.parquet").parent
    with pytest.raises(InputError, match=r"columns=\{'behavior_prob': NAME\}"):
        evaluate(log, BANDIT)
    result = evaluate(log, Config(bandit=True, columns={"behavior_prob": "behavior_prob"}, segments=["day"]))
    assert estimate(result, "is", segment="day", segment_value="7")["episodes"] == 100


def test_partitions_may_be_given_one_by_one(tmp_path):
    log = ragged_log(longest=2)
    for step in (0, 1):
        write(changed(log.filter(log["step"].to_numpy() == step), step=None), tmp_path / f"step={step}/a.parquet")
    assert_same_results(evaluate(list(tmp_path.iterdir())), evaluate(log))


def test_a_link_goes_by_its_own_path(tmp_path):
    for seed, country in enumerate(["US", "DE"]):
        target = tmp_path / f"store/c=FR/{seed}"
        os.renames(write(decisions(seed=seed), tmp_path / "new.parquet"), target)
        (tmp_path / f"log/c={country}").mkdir(parents=True)
        (tmp_path / f"log/c={country}/p.parquet").symlink_to(target)
    assert segments(tmp_path / "log", "c") == {"US": 100, "DE": 100}
    assert segments(tmp_path / "log/c=US/p.parquet", "c") == {"US": 100}
    (tmp_path / "latest").symlink_to(write(decisions(), tmp_path / "dated.csv"))
    assert used(tmp_path / "latest") == 100


@pytest.mark.parametrize("pattern", ["", "*", "*.parquet", "**/a.parquet", "b.parquet"])
def test_a_dangling_link_is_refused(tmp_path, pattern):
    write(decisions(), tmp_path / "a.parquet")
    (tmp_path / "b.parquet").symlink_to("absent")
    (tmp_path / ".lock").symlink_to("absent")
    with pytest.raises(InputError, match=r"b\.parquet is a link that leads nowhere"):
        evaluate(tmp_path / pattern, BANDIT)
    assert used(tmp_path / "a*") == 100


def test_a_pipe_and_an_empty_path_are_refused(cli, tmp_path):
    os.mkfifo(tmp_path / "log.csv")
    for log, message in ((tmp_path, "Save it as a file"), ("", "path is empty")):
        status, printed = cli("check", log)
        assert (status, message in printed) == (2, True)


def test_hadoop_directory_markers_are_ignored(tmp_path):
    write(decisions(), tmp_path / "day=1/a.parquet")
    (tmp_path / "day=1_$folder$").touch()
    assert evaluate(tmp_path, {"bandit": True}).run["counts"]["used"] == 100
