"""Nested fields and one row per episode give what the flat log does."""

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import ope_beam
from ope_beam import Config, InputError, evaluate
from ope_beam.runs.folder import RunFolder
from tests.log_files import episode_rows, write
from tests.samples import assert_same_results, assert_same_tables, changed, estimate, ragged_log

LOG = ragged_log(episodes=60).drop_columns(["q", "v", "u", "cost", "device", "user"])
EXPECTED = evaluate(LOG, Config(segments=["country"], discount=0.9))
NESTABLE = ["memory", "parquet", "orc", "arrow", "avro", "jsonl"]


def struct(**fields):
    return pc.make_struct(*fields.values(), field_names=list(fields))


NESTED = changed(
    LOG,
    target_prob=None,
    target_prob_other=None,
    reward=None,
    probs=struct(target=LOG["target_prob"], other=LOG["target_prob_other"]),
    result=struct(unused=LOG["step"], money=struct(net=LOG["reward"])),
)
PATHS = {"target_prob_*": "probs.*", "reward": "result.money.net"}
LISTS = episode_rows(NESTED)


def stored(table, folder, ending):
    return table if ending == "memory" else write(table, folder / f"log.{ending}")


@pytest.mark.parametrize("ending", NESTABLE)
@pytest.mark.parametrize("table", [NESTED, LISTS], ids=["structs", "lists"])
def test_nested_forms(tmp_path, table, ending):
    config = Config(columns=PATHS, segments=["country"], discount=0.9, episode_rows=table is LISTS)
    assert_same_results(evaluate(stored(table, tmp_path, ending), config), EXPECTED)


def test_nested_lists_on_the_command_line(tmp_path, cli):
    flags = [f"--column={role}={name}" for role, name in PATHS.items()] + ["--segment=country", "--discount=0.9"]
    log = write(LISTS, tmp_path / "log.parquet")
    status, printed = cli("evaluate", log, "--output", tmp_path / "out", "--episode-rows", *flags)
    assert status == 0, printed
    assert_same_tables(ope_beam.load(tmp_path / "out").estimates, EXPECTED.estimates)


def test_nested_lists_in_a_pipeline(tmp_path):
    config = Config(columns=PATHS, segments=["country"], discount=0.9, episode_rows=True)
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        log = pipeline | beam.Create([LISTS.slice(20), *LISTS[:20].to_pylist()], reshuffle=False)
        outputs = log | ope_beam.EvaluatePolicies(config)
        {"sums": outputs.sums, "rejects": outputs.rejects} | ope_beam.WriteRun(RunFolder(tmp_path / "out"), config)
    assert_same_tables(ope_beam.load(tmp_path / "out").estimates, EXPECTED.estimates)


def test_parquet_fields_are_found_after_maps_and_lists_of_lists(tmp_path):
    others = {
        "tags": pa.array(
            [[("a", {"x": 1, "y": 2})]] * len(LOG), pa.map_(pa.string(), pa.struct({"x": "int8", "y": "int8"}))
        ),
        "image": [[[1, 2], [3]]] * len(LOG),
    }
    pq.write_table(pa.table(others | dict(zip(NESTED.column_names, NESTED.columns))), tmp_path / "log.parquet")
    config = Config(columns=PATHS, segments=["country"], discount=0.9)
    assert_same_results(evaluate(tmp_path / "log.parquet", config), EXPECTED)


# Ratios (2, 1) with rewards (1, 3), and ratio 0.5 with reward 4.
TWO = {"reward": [[1, 3], [4]], "behavior_prob": [[0.25, 0.5], [0.5]], "target_prob": [[0.5, 0.5], [0.25]]}


def pdis(log, **settings):
    return estimate(evaluate(log, Config(episode_rows=True, discount=0.5, **settings)), "pdis")["value"]


def test_observations_may_outnumber_actions_but_probabilities_may_not():
    assert pdis(TWO | {"obs": [["a", "b", "c"], ["a", "c"]]}, segments=["obs"]) == pytest.approx(3.5)
    infos = TWO | {"behavior_prob": [[1, 0.25, 0.5], [1, 0.5]]}
    with pytest.raises(InputError, match=r"skip_first=.'behavior_prob'"):
        pdis(infos)
    assert pdis(infos, skip_first=["behavior_prob"]) == pytest.approx(3.5)


@pytest.mark.parametrize("ending", ["memory", "parquet"])
def test_an_invalid_last_step_is_dropped_and_gives_the_end(tmp_path, ending):
    def step(reward, behavior, target, end=False):
        return {"reward": reward, "mu": behavior, "pi": target, "is_terminal": end}

    last = step(99.0, 0.0, 0.0, True)
    steps = [[step(1.0, 0.25, 0.5), step(3.0, 0.5, 0.5), last], [step(4.0, 0.5, 0.25), last]]
    columns = {"reward": "steps.reward", "behavior_prob": "steps.mu", "target_prob": "steps.pi"}
    log = stored(pa.table({"steps": steps}), tmp_path, ending)
    assert pdis(log, drop_last_step=True, columns=columns | {"done": "steps.is_terminal"}) == pytest.approx(3.5)


def test_one_reward_per_episode_comes_at_its_last_step():
    assert pdis(TWO | {"reward": [3, 4], "done": [True, True]}) == pytest.approx(2.5)


def test_episodes_without_ids_in_several_files_stay_apart(tmp_path):
    for name in "ab":
        write(changed(pa.table(TWO), note=name), tmp_path / f"{name}.jsonl")
    assert evaluate(tmp_path, Config(episode_rows=True)).run["counts"]["episodes_used"] == 4


def test_a_row_may_hold_pieces_of_several_episodes():
    batches = {"eps_id": [[5, 8], [5]], "t": [[0, 0], [1]], "reward": [[1, 4], [3]]}
    batches |= {"behavior_prob": [[0.25, 0.5], [0.5]], "target_prob": [[0.5, 0.25], [0.5]]}
    assert pdis(batches, columns={"episode_id": "eps_id", "step": "t"}) == pytest.approx(3.5)


def rllib(*batches):
    """A row per batch of episode ids, without the column t. Every reward is 1."""
    columns = {"reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.5}
    return pa.table({"eps_id": batches} | {name: [[x] * len(ids) for ids in batches] for name, x in columns.items()})


@pytest.mark.parametrize("columns", [{}, {"episode_id": "eps_id"}])
@pytest.mark.parametrize("ending", ["memory", "parquet", "jsonl"])
@pytest.mark.parametrize(
    "batches", [[[11, 11, 12, 12, 12]], [[12, 11, 12, 11, 12]], [["a", "a"], [], ["b", "b", "b"]]], ids=str
)
@pytest.mark.filterwarnings("ignore:1 episodes have no step")
def test_steps_are_counted_within_each_episode_of_a_row(tmp_path, batches, ending, columns):
    result = evaluate(stored(rllib(*batches), tmp_path, ending), Config(episode_rows=True, columns=columns))
    assert (estimate(result, "logged")["episodes"], estimate(result, "logged")["value"]) == (2, 2.5)


def test_an_episode_over_several_rows_needs_its_steps():
    log = rllib([11, 11, 12], [12, 12])
    with pytest.raises(InputError, match=r"spread over several rows.*'step': 't'"):
        evaluate(log, Config(episode_rows=True))
    result = evaluate(changed(log, t=[[0, 1, 0], [1, 2]]), Config(episode_rows=True, columns={"step": "t"}))
    assert estimate(result, "logged")["value"] == 2.5


def test_one_reward_for_a_row_of_several_episodes_is_refused():
    with pytest.raises(InputError, match="several episodes, but one value in column 'reward'"):
        evaluate(changed(rllib([11, 11, 12]), reward=1.0), Config(episode_rows=True))


@pytest.mark.filterwarnings("ignore")
def test_episodes_without_steps_are_counted():
    log = {name: [*lists, [], None] for name, lists in TWO.items()}
    assert evaluate(log, Config(episode_rows=True)).run["counts"]["episodes_empty"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [({"reward": [[1, 3], [4, 5, 6]]}, "3 elements in column 'reward'"), ({"target_prob": [0.5, 1]}, "one value per")],
)
def test_lists_that_do_not_fit_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        pdis(TWO | change)


def test_lists_without_the_flag_name_it():
    with pytest.raises(InputError, match="episode_rows=True"):
        evaluate(TWO, Config(bandit=True))
