import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

from ope_beam import Config, InputError, evaluate
from ope_beam.stages import Stages
from tests.log_files import episode_rows, write
from tests.samples import assert_same_results, changed, estimate

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = 600
RNG = np.random.default_rng(0)
TIER = RNG.choice(["free", "plus", "pro"], ROWS)
VECTOR = RNG.normal(size=(ROWS, 3))
AGE = np.where(RNG.random(ROWS) < 0.2, np.nan, RNG.normal(size=ROWS))
ACTION = RNG.integers(0, 2, ROWS)
LOG = pa.table(
    {
        "event_id": np.arange(ROWS),
        "action": ACTION,
        "behavior_prob": np.full(ROWS, 0.5),
        "reward": 3.0 * (TIER == "pro") + VECTOR[:, 1] + np.nan_to_num(AGE, nan=2) + 0.1 * RNG.normal(size=ROWS),
        "tier": TIER,
        "age": pa.array(AGE, from_pandas=True),
        "vector": VECTOR.tolist(),
    }
)
FIT = {"bandit": True, "policies": {"new": "uniform:1"}, "fit": ["q"], "features": ["tier", "age", "vector"]}


def checked(*tables, features=("x",)):
    tables = [changed(pa.table(table), reward=1.0, behavior_prob=0.5, target_prob=0.5) for table in tables]
    return Stages(Config(bandit=True, features=features)).check(tables).table


def test_text_missing_values_and_vectors_fit_as_their_spelled_out_numbers_do():
    numbers = {f"is_{tier}": 1.0 * (tier == TIER) for tier in ("free", "plus", "pro")}
    numbers |= {f"x{index}": VECTOR[:, index] for index in range(3)}
    numbers |= {"known_age": np.nan_to_num(AGE), "no_age": 1.0 * np.isnan(AGE)}
    spelled_out = estimate(evaluate(changed(LOG, **numbers), FIT | {"features": list(numbers)}), "dr")
    result = evaluate(LOG, FIT)
    assert estimate(result, "dr")["value"] == pytest.approx(spelled_out["value"], abs=1e-3)
    assert estimate(result, "dr")["lift_std_error"] < 0.1 * estimate(result, "is")["lift_std_error"]


@pytest.mark.parametrize("form", ["parquet", "arrow", "orc", "avro", "jsonl", "pandas", "rows", "twice"])
def test_every_form_gives_the_same_result(form, tmp_path):
    in_memory = {"pandas": LOG.to_pandas(), "rows": LOG.to_pylist(), "twice": pa.concat_tables([LOG, LOG])}
    log = in_memory[form] if form in in_memory else write(LOG, tmp_path / f"log.{form}")
    assert_same_results(evaluate(log, FIT), evaluate(LOG, FIT), rel=1e-6)


def test_csv_holds_categories_and_numbers_in_any_style(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("reward;behavior_prob;target_prob;a;b\n1;1;1;0,5; pro\n0;1;1;NA;\n0;1;1;1.234,5;7\n")
    stages = Stages(Config(bandit=True, features=["a", "b"]))
    reader = stages.plan.log_reader()
    ((piece,),) = reader.list([str(path)]).tasks
    table = stages.check(list(reader.read(piece))).table
    assert table["feature:a"].to_pylist() == [0.5, None, 1234.5]
    assert table["feature:b"].to_pylist() == ["pro", None, "7"]


def test_an_episode_in_one_row_has_a_vector_per_step():
    steps = changed(LOG, event_id=None, episode_id=np.arange(ROWS) // 2, step=np.arange(ROWS) % 2)
    settings = FIT | {"bandit": False, "horizon": 2}
    in_rows = evaluate(episode_rows(steps), settings | {"episode_rows": True})
    assert_same_results(in_rows, evaluate(steps, settings), rel=1e-6)


def test_a_file_without_any_value_joins_the_others(tmp_path):
    absent = pa.nulls(100)
    write(changed(LOG[:100], tier=absent, age=absent, vector=absent), tmp_path / "a.jsonl")
    write(LOG[100:], tmp_path / "b.jsonl")
    whole = changed(LOG, **{name: [None] * 100 + LOG[name][100:].to_pylist() for name in FIT["features"]})
    assert_same_results(evaluate(tmp_path, FIT), evaluate(whole, FIT), rel=1e-6)


def test_a_null_or_empty_list_is_a_vector_of_missing_numbers():
    vectors = checked({"x": [[1, 2], None, [], [None, 3]]})["feature:x"]
    assert vectors.type == pa.list_(pa.float64(), 2)
    assert vectors.to_pylist() == [[1, 2], [None, None], [None, None], [None, 3]]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([[[1, 2], [1, 2, 3]]], "'x' has a vector of 2 numbers and one of 3"),
        ([[[1, 2]], [[1.0, 2, 3]]], "feature 'x'.* vectors of 2 numbers, but .* vectors of 3 numbers"),
        ([["a"], [1.0]], "feature 'x'.* text, but .* numbers"),
        ([[["a"]]], "must hold numbers, text or lists of numbers"),
    ],
)
def test_a_feature_must_keep_one_form(batches, message):
    with pytest.raises(InputError, match=message):
        checked(*({"x": values} for values in batches))


@pytest.mark.parametrize("values", [[1, np.inf], [[1, 2], [-np.inf, 2]]])
def test_an_infinite_feature_is_a_fault(values):
    assert checked({"x": values})["fault"].is_valid().to_pylist() == [False, True]


def test_a_classifier_gets_a_column_for_each_element_of_a_vector():
    model = LogisticRegression().fit(VECTOR, VECTOR[:, 0] > 0)
    model.classes_ = np.arange(2)
    expected = changed(LOG, target_prob=model.predict_proba(VECTOR)[np.arange(ROWS), ACTION])
    found = evaluate(LOG, {"bandit": True, "policies": {"target": model}, "features": ["vector"]})
    assert_same_results(found, evaluate(expected, {"bandit": True}))
