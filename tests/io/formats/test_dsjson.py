"""The logs of Vowpal Wabbit and Azure Personalizer give what their flat form does, or are refused."""

import pytest

from ope_beam import Config, InputError, evaluate
from tests.log_files import json_lines
from tests.samples import assert_same_results, estimate


def event(action, cost, weather, **others):
    ranked = [action, *(each for each in (1, 2, 3) if each != action)]
    probs = [{1: 0.5, 2: 0.3, 3: 0.2}[each] for each in ranked]
    label = {"_label_cost": cost, "_label_probability": probs[0], "_label_Action": action, "_labelIndex": action - 1}
    context = {"User": [{"weather": weather}, {"age": 3}], "_multi": [{"id": "x"}, {"id": 2}, {"id": "z"}]}
    return label | {"Timestamp": "2026-02-04T16:31:29.2460000Z", "a": ranked, "c": context, "p": probs} | others


EVENTS = [event(1, -1, "sun"), event(2, 0, "rain"), event(3, -0.5, "sun"), event(1, -2, "rain")]
BASELINES = {"target_prob_uniform": "uniform_prob", "target_prob_first": "first_action_prob"}


def test_dsjson_gives_what_its_flat_form_does(tmp_path):
    flat = {
        "reward": [1, 0, 0.5, 2],
        "behavior_prob": [0.5, 0.3, 0.2, 0.5],
        "target_prob_uniform": [1 / 3] * 4,
        "target_prob_first": [1, 0, 0, 1],
        "action": [1, 2, 3, 1],
        "c.User.weather": ["sun", "rain", "sun", "rain"],
    }
    settings = {"bandit": True, "segments": ["c.User.weather"], "policies": {"listed": "uniform:1..3"}}
    result = evaluate(json_lines(tmp_path / "log.json", EVENTS), Config(format="dsjson", columns=BASELINES, **settings))
    assert_same_results(result, evaluate(flat, Config(**settings)))


@pytest.mark.parametrize("place", [0, 2, 4])
def test_dsjson_checkpoints_are_no_events(tmp_path, place):
    checkpoint = [{"PartitionId": "0", "Offset": "17"}]
    path = json_lines(tmp_path / "log.dsjson", [*EVENTS[:place], checkpoint, *EVENTS[place:]])
    config = Config(bandit=True, columns=BASELINES)
    assert_same_results(evaluate(path, config), evaluate(json_lines(tmp_path / "plain.dsjson", EVENTS), config))
    with pytest.raises(InputError, match="jq -c"):
        evaluate(json_lines(path, [EVENTS[0], EVENTS]), config)


def test_dsjson_with_continuous_actions(tmp_path):
    flat = {"reward": [1, 0.5, 0], "behavior_prob": [2.0, 0.5, 0.25], "action": [1.0, 1.4, 3], "aim": [1.2, 1.2, 2.5]}
    events = [
        {"_label_ca": {"cost": -reward, "pdf_value": density, "action": action}, "aim": aim}
        for reward, density, action, aim in zip(*flat.values())
    ]
    config = Config(bandit=True, densities=True, policies={"new": "kernel:aim:1"})
    assert_same_results(evaluate(json_lines(tmp_path / "log.dsjson", events), config), evaluate(flat, config))


def test_dsjson_events_that_were_never_shown_need_a_choice(tmp_path):
    late = {"RewardValue": 1, "EventId": "x"}
    path = json_lines(tmp_path / "log.dsjson", [*EVENTS, event(1, 0, "sun", _skipLearn=True), late])
    with pytest.raises(InputError, match=r"where=.*learnable=true"):
        evaluate(path, Config(bandit=True, columns=BASELINES))
    counts = evaluate(path, Config(bandit=True, columns=BASELINES, where=["learnable=true"])).run["counts"]
    assert (counts["used"], counts["episodes_filtered"]) == (4, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pdrop": 1}, "1 over the chance"),
        ({"pdrop": -0.5}, "1 over the chance"),
        ({"_label_probability": 0.3}, "give that action 0.5"),
        ({"_outcomes": []}, "slot"),
    ],
)
def test_dsjson_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        evaluate(json_lines(tmp_path / "log.dsjson", [EVENTS[0] | change]), Config(bandit=True, columns=BASELINES))


def test_pdrop_sets_the_sample_weight_even_if_it_first_shows_late(tmp_path):
    events = [*EVENTS * 300, event(2, -5, "sun", pdrop=0.75)]
    result = evaluate(json_lines(tmp_path / "log.dsjson", events), Config(bandit=True, columns=BASELINES))
    assert estimate(result, "logged")["value"] == pytest.approx((300 * 3.5 + 4 * 5) / (1200 + 4))


def test_an_events_own_sample_weight_counts_besides_pdrop(tmp_path):
    events = [event(1, -1, "sun", sample_weight=3, pdrop=0.5), event(2, 0, "sun", sample_weight=2)]
    result = evaluate(json_lines(tmp_path / "log.dsjson", events), Config(bandit=True, columns=BASELINES))
    assert estimate(result, "logged")["value"] == pytest.approx(6 / 8)
