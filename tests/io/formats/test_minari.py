"""Minari's own folders: one per episode, with `metadata.json` and a flat row more than the episode has steps."""

import json

import pyarrow as pa
import pytest

from ope_beam import evaluate, load
from ope_beam.io import numbering
from tests.log_files import write
from tests.samples import assert_same_results, log_of

EPISODES = [[(2, 1), (0.5, 3)], [(1.5, 4)], [(1.5, 4)]]
RECIPE = ["--episode-rows", "--column", "reward=rewards", "--column", "done=terminations"]
PROBABILITIES = ["--column=behavior_prob=infos.mu", "--column=target_prob=infos.pi"]
SKIPPED = ["--skip-first", "infos.mu", "--skip-first", "infos.pi"]


@pytest.fixture(params=["parquet", "arrow"])
def dataset(request, tmp_path):
    data = tmp_path / "dataset/data"
    for number, steps in enumerate(EPISODES):
        targets = pa.array([[0.0]] + [[0.05 * ratio] for ratio, _ in steps], pa.list_(pa.float64(), 1))
        episode = {
            "observations": range(len(steps) + 1),
            "actions": [1] * len(steps) + [0],
            "rewards": [float(reward) for _, reward in steps] + [0.0],
            "terminations": [False] * (len(steps) - 1) + [True, False],
            "truncations": [False] * (len(steps) + 1),
            "infos": pa.StructArray.from_arrays([pa.array([0.0] + [0.05] * len(steps)), targets], ["mu", "pi"]),
        }
        write(pa.table(episode), data / f"{number}/part-0.{request.param}")
        (data / f"{number}/metadata.json").write_text(json.dumps({"id": number, "total_steps": len(steps)}))
    (data / "metadata.json").write_text(json.dumps({"total_episodes": 3, "data_format": request.param}))
    return data.parent


@pytest.mark.parametrize("log", ["", "data", "data/*/part-*"])
def test_each_folder_is_an_episode(cli, tmp_path, monkeypatch, dataset, log):
    # Ids follow from paths. In some temporary folders, two of the three would fall into one of the jackknife's groups.
    def first_id(piece, by_whole_path=numbering.first_id):
        return by_whole_path(piece._replace(path=piece.path.removeprefix(str(tmp_path))))

    monkeypatch.setattr(numbering, "first_id", first_id)
    status, printed = cli("evaluate", dataset / log, "--output", tmp_path / "out", *RECIPE, *PROBABILITIES, *SKIPPED)
    assert status == 0, printed
    stored, expected = load(tmp_path / "out"), evaluate(log_of(*EPISODES))
    stored.tables["influential"] = expected.influential  # the ids are made up
    assert_same_results(stored, expected)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [([], "Give --episode-rows"), (["--bandit"], "Give --episode-rows"), (RECIPE, "--skip-first infos.")],
)
def test_the_messages_lead_to_the_recipe(cli, dataset, flags, advice):
    status, printed = cli("check", dataset, *flags, *PROBABILITIES)
    assert (status, advice in printed) == (2, True)
