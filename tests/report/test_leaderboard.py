"""A run of 30 policies, 3 metrics and 20 segments, in the terminal and in a real browser."""

import re

import numpy as np
import pytest

from ope_beam import InputError, evaluate, gate
from tests.report.test_report import browser, charts, drawn, render, section  # noqa: F401
from tests.runs.sweeps import SETTINGS, discount_log
from tests.samples import one

BEST = "cut+0.0_t0.1"


@pytest.fixture(scope="module")
def sweep():
    return evaluate(discount_log(), SETTINGS)


def ranked(result):
    rows = [row for row in result.summary.to_pylist() if row["metric"] == "revenue"]
    return sorted(rows, key=lambda row: -row["lift"])


def test_the_terminal_fits_on_a_screen_and_leads_with_the_best(sweep):
    lines = repr(sweep).splitlines()
    assert len(lines) <= 36 and max(map(len, lines)) <= 130
    for line, row in zip(lines[2:14], ranked(sweep)):
        assert line.split()[:2] == ["*", row["policy"]] if row["tied"] else line.split()[0] == row["policy"]
    assert lines[2].split()[1:4] == [BEST, "+7.19%", "better"]
    assert "country=JP" in next(line for line in lines if "country=" in line)


def test_a_cost_ranks_lowest_first_and_an_unreliable_policy_last():
    log = discount_log(3000)
    kept = [name for name in log if not name.startswith("target")]
    log = {name: log[name] for name in [*kept, "target_prob_cut-2.0_t0.1", "target_prob_cut+2.0_t0.1"]}
    log["target_prob_a_lucky_one"] = (np.arange(3000) < 9) * (1 - log["complaints"])
    lines = repr(evaluate(log, {"bandit": True, "rewards": ["complaints:min"]})).splitlines()
    assert [line.replace("*", "").split()[0] for line in lines[2:5]] == ["cut+2.0_t0.1", "cut-2.0_t0.1", "a_lucky_one"]
    assert lines[4].split() == ["a_lucky_one", "unreliable"]
    assert any(line.startswith("a_lucky_one on complaints: inconclusive: ") for line in lines)


def test_lifts_are_not_in_percent_where_the_baseline_may_earn_nothing():
    log = {"reward": [1, -1] * 200, "behavior_prob": [0.5] * 400}
    result = evaluate(log | {"target_prob_a": [0.6, 0.4] * 200, "target_prob_b": [0.7, 0.3] * 200}, {"bandit": True})
    assert repr(result).splitlines()[2].split()[1:3] == ["b", "+0.4"]
    assert drawn(result.plot().to_dict())["b"][1][1] == pytest.approx(0.4)
    with pytest.raises(InputError, match="needs two metrics"):
        result.plot("trade-off")


def test_the_trade_off_draws_both_intervals(sweep):
    others, tied = sweep.plot("trade-off", metric="complaints").data
    x, y = (one(sweep.summary, policy=BEST, metric=metric) for metric in ("complaints", "revenue"))
    assert len(others.x) + len(tied.x) == 30
    assert (tied.x[0], tied.y[0]) == (x["relative_lift"], y["relative_lift"])
    assert tied.x[0] + tied.error_x.array[0] == pytest.approx(x["relative_lift_ci_high"])
    assert tied.y[0] - tied.error_y.arrayminus[0] == pytest.approx(y["relative_lift_ci_low"])


def test_the_page_in_a_browser(browser, sweep, tmp_path):  # noqa: F811
    path = tmp_path / "report.html"
    path.write_text(render(sweep), encoding="utf-8")
    page, errors = browser.new_page(offline=True, viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    assert not errors and page.locator(".chart").count() == page.locator(".chart:has(.trace)").count()
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280

    rows = ranked(sweep)
    assert page.locator(".board td.name").all_text_contents() == [row["policy"] for row in rows]
    first_column = page.locator(".board td:nth-child(3)")
    assert ["★" in text for text in first_column.all_text_contents()] == [row["tied"] for row in rows]
    assert first_column.first.bounding_box()["y"] < 400
    colors = first_column.evaluate_all("cells => cells.map(cell => getComputedStyle(cell).backgroundColor)")
    red, green, _, depth = np.array([re.findall(r"[\d.]+", color) for color in colors], float).T
    lifts = np.array([row["lift"] for row in rows])
    assert list(green > red) == list(lifts > 0)
    assert depth / depth[0] == pytest.approx(np.abs(lifts) / lifts[0], abs=0.02)

    assert page.locator("#leaderboard .chart").count() == 2
    assert all(text.endswith("%") for text in page.locator("#lift .xtick text").all_text_contents())
    detailed = page.locator("#estimators h3 bdi:first-child").all_text_contents()
    assert list(dict.fromkeys(detailed)) == [row["policy"] for row in rows[:6]]


def test_a_run_by_position_shows_its_assumption_and_no_weights():
    position = np.tile(np.arange(2), 500)
    clicks = np.random.default_rng(0).random(1000) < 0.3
    log = {"episode_id": np.arange(1000) // 2, "step": position, "reward": clicks, "target_position": 1 - position}
    result = evaluate(log, {"position_bias": [1, 0.5]})
    page = render(result)
    for text in (repr(result), page):
        assert "in proportion to the given bias" in text and "effective items" in text and "mean weight" not in text
    assert "in proportion to the given bias" in gate(result, "target", "reward>0")["requirements"][0]["reason"]
    assert not charts(section(page, "overlap")) and "logged probabilities are" not in page


def test_a_ratio_is_not_labelled_per_row():
    log = {name: values for name, values in discount_log(2000).items() if "target" not in name or BEST in name}
    result = evaluate(log, {"bandit": True, "ratios": {"basket": "revenue/orders:min"}})
    assert result.plot("estimators").layout.xaxis.title.text == "basket"
    assert "Lower is better" in section(render(result), "decisions")
