"""A value is one label or id, however it was stored."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, evaluate, merge
from ope_beam.runs.respelling import respelled, respelled_sums
from ope_beam.values import columns, hashing
from tests.log_files import write
from tests.samples import assert_same_tables, changed, estimate

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"
DAYS = [datetime(2026, 3, 1), datetime(2026, 3, 1, 9, 30, 0, 500_000)]
# Two values in each of their forms. The first form is their spelling.
FORMS = {
    "whole": [
        ["0", "1"],
        [0, 1],
        [-0.0, 1.0],
        ["0.0", "1.0"],
        ["0E-9", "1.000000000"],
        pa.array([Decimal(0), Decimal(1)], pa.decimal128(38, 9)),
        pa.array([Decimal(0), Decimal(1)], pa.decimal32(5, 2)),
        pa.array([0.0, 1.0]).dictionary_encode(),
    ],
    "fraction": [["0.1", "0.5"], [0.1, 0.5], pa.array([0.1, 0.5], pa.float32()), [Decimal("0.10"), Decimal("0.50")]],
    "extreme": [["0.0000001", "123456789012"], [1e-7, 123456789012.0], [Decimal("1.0E-7"), Decimal(123456789012)]],
    "flag": [["false", "true"], [False, True], ["False", "True"], ["FALSE", "TRUE"]],
    "accent": [["a", COMPOSED], ["a", DECOMPOSED], pa.array(["a", DECOMPOSED], pa.large_string())],
    "time": [
        ["2026-03-01", "2026-03-01 09:30:00.5"],
        DAYS,
        pa.array(DAYS, pa.timestamp("ns", "UTC")),
        ["2026-03-01T00:00Z", "2026-03-01T09:30:00.500+00:00"],
    ],
    "day": [["2026-03-01", "2026-03-02"], [date(2026, 3, 1), date(2026, 3, 2)]],
}
STORED = [
    pytest.param(form, forms[0], id=f"{kind}-{i}") for kind, forms in FORMS.items() for i, form in enumerate(forms)
]
# These are the same value only where they meet a number.
NUMBERS = [([0.1, 0.5], ["0.10", "0.50"]), ([1e-7, 0.5], ["1e-07", ".5"]), ([0, 1], [False, True])]
TWO_FORMS = [*STORED, *NUMBERS, *((second, first) for first, second in NUMBERS)]


def log_with(**labels):
    """The first row earns 1, and the second 3."""
    return pa.table({"reward": [1.0, 3.0], "behavior_prob": [0.5, 0.5], "target_prob": [0.5, 0.5], **labels})


def logged(log, outcomes=None, **settings):
    return estimate(evaluate(log, Config(bandit=True, **settings), outcomes), "logged")["value"]


def episodes_by_segment(result):
    return {row["segment_value"]: row["episodes"] for row in result.overlap.to_pylist() if row["segment"]}


@pytest.mark.parametrize(("stored", "spelled"), STORED)
def test_a_segment_has_one_spelling(tmp_path, stored, spelled):
    write(log_with(tier=stored), tmp_path / "a.parquet")
    write(log_with(tier=spelled), tmp_path / "b.csv")
    assert episodes_by_segment(evaluate(tmp_path, Config(bandit=True, segments=["tier"]))) == dict.fromkeys(spelled, 2)


@pytest.mark.parametrize(("stored", "other"), TWO_FORMS)
def test_a_filter_finds_the_value(stored, other):
    log = log_with(tier=stored)
    assert logged(log, where=[f"tier!={other[0]}"]) == 3
    assert logged(log, where=[f"tier={other[1]}"]) == 3
    assert logged(log, where=[f"tier in {other[0]},unknown"]) == 1


@pytest.mark.parametrize(("stored", "other"), TWO_FORMS)
def test_a_policy_table_finds_its_keys_and_actions(stored, other):
    log = log_with(tier=stored, shop=["a", "a"], action=stored).drop_columns("target_prob")
    table = {"tier": other, "shop": ["a", "a"], "action": other, "prob": [1, 1]}
    result = evaluate(log, Config(bandit=True, policies={"p": table}))
    assert estimate(result, "pdis")["value"] == 4
    assert not result.run["warnings"]


@pytest.mark.parametrize(("stored", "other"), TWO_FORMS)
def test_a_key_of_several_columns_joins(stored, other):
    decisions = log_with(tier=stored, shop=["a", "a"]).drop_columns("reward")
    outcomes = {"tier": other, "shop": ["a", "a"], "reward": [1, 3]}
    assert logged(decisions, outcomes, join_on=["shop", "tier"], no_outcome="invalid") == 2


IDS = [
    ([0, 500], ["0.0", "500.0"]),
    ([0, 500], [0.0, 500.0]),
    ([0, 500], pa.array([Decimal(0), Decimal(500)], pa.decimal128(38, 9))),
    (["x", "500"], ["x", "500.00"]),
    (["x", COMPOSED], ["x", DECOMPOSED]),
]


@pytest.mark.parametrize(("first", "second"), IDS)
def test_ids_join_whatever_their_type(tmp_path, cli, first, second):
    decisions = write(log_with(id=first).drop_columns("reward"), tmp_path / "log.parquet")
    outcomes = write(pa.table({"id": second, "reward": [1, 3]}), tmp_path / "outcomes.csv")
    if not isinstance(second, list):
        outcomes = write(pa.table({"id": second, "reward": [1, 3]}), tmp_path / "outcomes.parquet")
    flags = ["--bandit", "--outcomes", outcomes, "--join-on", "id", "--no-outcome", "invalid"]
    status, text = cli("evaluate", decisions, "--output", tmp_path / "out", *flags)
    assert (status, "2 episodes used" in text) == (0, True), text


@pytest.mark.parametrize(("first", "second"), IDS)
def test_an_episode_stays_whole_across_types_of_id(tmp_path, first, second):
    write(log_with(episode_id=first, step=[0, 0]), tmp_path / "a.parquet")
    write(log_with(episode_id=second, step=[1, 1]), tmp_path / "b.parquet")
    assert estimate(evaluate(tmp_path, Config(partitions=7)), "logged")["value"] == 4


def test_ids_may_be_categories_of_polars():
    ids = pa.table(pl.DataFrame({"id": ["500.0", "x"]}, schema={"id": pl.Categorical}))["id"]
    assert columns.ids(ids).to_pylist() == [b"500", b"x"]


@pytest.mark.parametrize(
    ("value", "stored_hash"),
    [
        (500, 0x1F4),
        (-3, 0xFFFFFFFFFFFFFFFD),
        ("500", 0x1F4),
        ("007", 0x12BA60D2E927C8FD),
        ("u17", 0xB2B8F5DE2420C370),
        ("1.5", 0x121C7585FD2D779F),
        ("1.50", 0xB4A0D9F6E9B0AFAF),
        ("True", 0xF68A34A507AB1435),
        ("12e345", 0x150DFE161D883C95),
        (COMPOSED, 0xE3442732834B426C),
        ("ann@example.com", 0x4CA05FC73F005C07),
        ("123e4567-e89b-12d3-a456-426614174000", 0x2FEF5C487024FBF0),
        ("2026-03-01T00:00:00Z", 0x9CCD14E6CB915451),
        (b"\xff\x00e\xcc\x81", 0x7E53F8FE8155D47C),
        (Decimal("1.50"), 0xB4A0D9F6E9B0AFAF),
        (datetime(2026, 3, 1), 0xE2CFF83CD869DDE7),
    ],
)
def test_ids_keep_the_hashes_of_format_version_1(value, stored_hash):
    beside = "1.0" if isinstance(value, str) else None  # which sends the whole batch to be respelled
    for ids in (pa.array([value]), pa.array([value, beside])):
        assert hashing.fingerprints(columns.ids(ids))[0] == stored_hash


@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["7", "007"], ["12000", "12E3"], ["a", "A"]])
def test_text_that_only_looks_like_one_number_stays_apart(labels):
    log = log_with(version=labels, action=labels)
    assert episodes_by_segment(evaluate(log, Config(bandit=True, segments=["version"]))) == dict.fromkeys(labels, 1)
    assert [logged(log, where=[f"version={label}"]) for label in labels] == [1, 3]
    with pytest.warns(UserWarning, match="lacks actions"):
        result = evaluate(log, Config(bandit=True, policies={"p": {"action": labels[:1], "prob": [1]}}))
    assert estimate(result, "pdis", policy="p")["value"] == 1


def test_a_filter_that_would_take_one_version_for_another_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ope_beam.stages._SMALL_TABLE", 0)  # each file is a batch
    write(log_with(version=["1.1", "1.10"]), tmp_path / "a.csv")
    write(log_with(version=["1.10", "1.11"]), tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"spelling of 1\.1 in column 'version'"):
        logged(tmp_path, where=["version=1.1"])


def test_an_action_with_two_spellings_gets_one_fitted_probability(tmp_path):
    taken = np.random.default_rng(0).integers(0, 2, 400)
    log = pa.table({"id": np.arange(400), "state": [0] * 400, "reward": taken, "target_prob": [0.5] * 400})
    whole = changed(log, action=np.array([0.1, 0.5])[taken])
    write(whole[:200], tmp_path / "a.parquet")
    write(changed(log, action=np.array(["0.10", "0.50"])[taken])[200:], tmp_path / "b.csv")
    config = Config(bandit=True, event_id="id", fit=["behavior"])
    assert_same_tables(evaluate(tmp_path, config).estimates, evaluate(whole, config).estimates)


def test_cells_of_text_join_those_of_the_same_numbers(tmp_path):
    write(log_with(tier=[0.1, 0.5], shop=["1.10", "a,b"], state=[0, 1]), tmp_path / "a.parquet")
    write(log_with(tier=["0.10", "0.50"], shop=["1.10", "a,b"], state=[False, True]), tmp_path / "b.csv")
    sums = respelled_sums(evaluate(tmp_path, Config(bandit=True, segments=["tier,shop"], state_values=True)).sums)
    values = {key.column or key.topic: block.values for key, block in sums.blocks.items()}
    assert values == {"tier,shop": ["0.1,1.10", "0.5,a\\,b"], "states": ["0", "1"], "segments": [None]}


def test_labels_of_format_version_1_get_todays_spelling():
    old = ["0E-9", "0.500000000", "1.0", "1e+10", None]
    assert respelled(old, ["tier"], ["tier"]) == ["0", "0.5", "1", "10000000000", None]
    assert respelled([f"True,{DECOMPOSED}", "\\N,1.10"], ["a", "b"], []) == [f"true,{COMPOSED}", "\\N,1.10"]
    assert respelled(["True", "1.0,x"], ["a name with", "a comma"], []) == ["true", "1.0,x"]


@pytest.mark.parametrize(("numbers", "other"), NUMBERS)
def test_segments_of_text_meet_those_of_numbers_also_in_a_merge(numbers, other):
    config = Config(bandit=True, segments=["tier"])
    days = [
        evaluate(log_with(tier=numbers, event_id=[1, 2]), config),
        evaluate(log_with(tier=other, event_id=[3, 4]), config),
    ]
    assert episodes_by_segment(merge(days)) == dict.fromkeys(episodes_by_segment(days[0]), 2)


@pytest.mark.parametrize(
    ("stored", "condition"), [(["t", "f"], "g=true"), (["No", "Yes"], "g!=true"), (np.float32([0.1, 0.2]), "g<=0.1")]
)
def test_a_condition_takes_flags_and_float32_as_they_were_meant(stored, condition):
    log = changed(pa.table({"g": stored, "reward": [1, 0]}), behavior_prob=1, target_prob=1)
    assert estimate(evaluate(log, Config(bandit=True, where=[condition])), "logged")["value"] == 1
