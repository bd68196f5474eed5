"""Ids to join on that a program has saved as floats."""

import pytest

from ope_beam import Config, InputError, evaluate

pytestmark = pytest.mark.parametrize("join_on", [["request"], ["request", "shop"]], ids=["one column", "two"])


def unmatched(tmp_path, join_on, in_decisions, in_outcomes):
    """Each side has the request 1 and one other."""
    decisions = {"request": ["1", in_decisions], "shop": ["a"] * 2, "behavior_prob": [1, 1], "target_prob": [1, 1]}
    path = tmp_path / "outcomes.csv"
    path.write_text(f'request,shop,reward\n1.0,a,1\n"{in_outcomes}",a,1\n')
    result = evaluate(decisions, Config(bandit=True, join_on=join_on, no_outcome="zero"), path)
    return result.run["counts"]["outcomes_unmatched"]


@pytest.mark.parametrize("saved", ["1.2345678901234568e+18", "1.2345678901234568E18", "9007199254740992.0", "1e+18"])
def test_a_float_that_is_too_large_to_be_exact_is_refused(tmp_path, join_on, saved):
    with pytest.raises(InputError, match=r"outcomes\.csv: column 'request' holds the id .* saved as a float"):
        unmatched(tmp_path, join_on, "1234567890123456789", saved)


@pytest.mark.parametrize("saved", ["1.23457E+11", "1,23457E+11"])
def test_an_id_that_a_spreadsheet_shortened_is_refused(tmp_path, join_on, saved):
    with pytest.raises(InputError, match="may have lost its last digits"):
        unmatched(tmp_path, join_on, "123456789012", saved)


@pytest.mark.parametrize(
    ("in_decisions", "in_outcomes"),
    [
        ("100000", "1e+05"),
        ("12345678", "1.2345678E7"),
        ("123456789012", "1.23456789012e+11"),
        ("9007199254740991", "9007199254740991.0"),
        ("1234567890123456789", "1234567890123456789.000000000"),
        ("1e+05", "1e+05"),
        ("1e99", "1e99"),
        ("1.2345e+2", "1.2345e+2"),
    ],
)
def test_an_exact_id_matches_however_it_is_spelled(tmp_path, join_on, in_decisions, in_outcomes):
    assert unmatched(tmp_path, join_on, in_decisions, in_outcomes) == 0
