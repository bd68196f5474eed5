"""The HTML report, in a real browser where there is one, and how a result shows in a notebook."""

import dataclasses
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from ope_beam import Config, InputError, evaluate, merge
from ope_beam.report import html
from tests.samples import changed, one, ragged_log

MARKUP = ["<b>bold</b>", "</script><i>", "$x^2$ &amp;", "<img src=x>", '"><u>%{x}', "東京", "مرحبا"]
ODD_POLICY, ODD_METRIC = "<i>$new$</i>", "<u>cost</u>"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def bandit_log(rows, seed=0):
    """`good` leans to the action that pays. `rare` puts all its weight on a few rows."""
    rng = np.random.default_rng(seed)
    action = np.arange(rows) % 2
    return {
        "action": action,
        "reward": 1 + action + rng.normal(0, 0.3, rows),
        "behavior_prob": np.full(rows, 0.5),
        "target_prob_good": np.where(action, 0.7, 0.3),
        "target_prob_rare": (np.arange(rows) % (rows // 10) == 0) * 0.9,
    }


def render(result):
    return html.render(result.tables, result.run)


def with_tables(result, **tables):
    return dataclasses.replace(result, tables=result.tables | tables)


def section(page, name):
    return re.search(f'<section id="{name}">(.*?)</section>', page, re.DOTALL)[1]


def sections(page):
    return re.findall(r'<section id="(\w+)"', page)


def charts(text):
    return [json.loads(spec) for spec in re.findall(r'<script type="application/json">(.*?)</script>', text)]


def drawn(chart):
    """Per label of a forest plot: its trace, and its low end, estimate and high end."""
    labels = chart["layout"]["yaxis"]["ticktext"]
    return {
        labels[trace["y"][start]]: (trace, list(trace["x"][start : start + 3]))
        for trace in chart["data"]
        for start in range(0, len(trace["x"]), 4)
    }


@pytest.fixture(scope="module")
def plain():
    log = bandit_log(4000) | {"country": np.repeat(["de", "fr"], 2000)}
    return evaluate(log, Config(bandit=True, segments=["country"]))


@pytest.fixture(scope="module")
def full():
    """A merged run with every optional table, and markup wherever a user's text can appear."""

    def run(seed):
        log = ragged_log(seed, episodes=1500, longest=4)
        names = np.random.default_rng(seed).choice(np.array([*MARKUP, "long " * 100, None]), len(log))
        odd = {ODD_METRIC: log["cost"], f"target_prob_{ODD_POLICY}": log["target_prob_other"], "s": names.tolist()}
        ids = [f"<b>{seed}-{id}</b>" for id in log["episode_id"].to_pylist()]
        log = changed(log, **odd, episode_id=ids, state=[name or "" for name in names], target_prob_other=None)
        rewards = ["reward", f"{ODD_METRIC}:min"]
        return evaluate(log, Config(rewards=rewards, segments=["s"], state_values=True, clip=5, return_range=(-9, 19)))

    result = merge([run(seed) for seed in range(3)])
    result.run["warnings"].append(f"Look at {MARKUP[1]}.")
    result.run["inputs"].append(MARKUP[3] + "\udcff")
    overall = {"metric": "reward", "segment": None, "segment_value": None}
    distribution = [
        overall | {"policy": policy, "episode_return": x + shift, "cdf": (x + 1) / 4}
        for shift, policy in enumerate(["behavior", "target", ODD_POLICY])
        for x in range(4)
    ]
    risk = [
        overall | {"policy": "target", "measure": measure, "level": level, "value": 1.25, "std_error": None} | verdict
        for measure, level, verdict in [
            ("cvar", 0.1, {"verdict": "unreliable"}),
            ("variance", None, {"verdict": "reliable"}),
        ]
    ]
    return with_tables(
        result,
        distribution=pa.Table.from_pylist(distribution),
        risk=pa.Table.from_pylist(risk),
        fits=pa.Table.from_pylist([{"policy": None, "model": "q", "measure": "r2", "value": 0.5, "about": MARKUP[0]}]),
        unsupported=pa.Table.from_pylist([{"policy": "target", "state": MARKUP[1], "action": MARKUP[3], "mass": 0.02}]),
    )


def test_sections_come_in_order_and_only_with_something_to_show(plain, full):
    assert sections(render(plain)) == [
        "leaderboard",
        "decisions",
        "lift",
        "overlap",
        "influential",
        "estimators",
        "data",
    ]
    expected = "leaderboard decisions lift overlap trend influential estimators distribution states fits data"
    assert sections(render(full)) == expected.split()


def test_an_unreliable_result_is_marked_and_leads_with_its_reason(plain):
    good, rare = re.findall(r"<article.*?</article>", render(plain), re.DOTALL)
    assert 'class="card better"' in good and "2 better" in good
    assert 'class="card unreliable"' in rare and "against the logger" not in rare
    assert one(plain.estimates, policy="rare", headline=True)["reason"][1:] in rare


def test_the_forest_draws_the_tables_numbers_and_hollows_out_unreliable_ones(plain):
    for policy, chart in zip(["good", "rare"], charts(section(render(plain), "lift")), strict=True):
        trace, points = drawn(chart)["country=fr"]
        row = one(plain.estimates, policy=policy, headline=True, segment="country", segment_value="fr")
        assert points == [row["relative_lift_ci_low"], row["relative_lift"], row["relative_lift_ci_high"]]
        assert (trace["marker"]["color"] == "white") == (trace["line"]["dash"] != "solid") == (policy == "rare")


def test_the_histogram_puts_weights_where_they_belong(plain):
    (chart,) = charts(section(render(plain), "overlap"))
    good, rare = chart["data"]
    assert good["x"] == pytest.approx(np.log10([0.6, 1.4]), abs=0.125) and good["y"] == [0.5, 0.5]
    axis = chart["layout"]["xaxis"]
    assert (rare["x"][0], rare["y"][0]) == (axis["tickvals"][axis["ticktext"].index("0")], 3990 / 4000)


def test_optional_tables_show_their_figures(full):
    page = render(full)
    assert page.index("Look at") < page.index('<section id="decisions">')
    assert "Even where support fails" in section(page, "decisions")
    assert "never takes" in section(page, "overlap")
    (chart,) = charts(section(page, "distribution"))
    assert [trace["line"]["shape"] for trace in chart["data"]] == ["hv"] * 3
    assert (chart["data"][-1]["name"], chart["data"][-1]["x"]) == ("the logger", [0, 1, 2, 3])
    assert re.search(r'<tr class="unreliable">.*cvar at 10%', section(page, "distribution"))
    assert f">{max(full.state_values['visits'].to_pylist()):,}<" in section(page, "states")
    lifts = [lift for chart in charts(section(page, "trend")) for trace in chart["data"] for lift in trace["y"][1::4]]
    assert sorted(lifts) == sorted(full.trend["relative_lift"].to_pylist())


def test_a_baseline_is_not_drawn_among_the_lifts_against_it():
    result = evaluate(bandit_log(2000), Config(bandit=True, baseline="good"))
    page = render(merge([result]))
    (forest,), (trend,) = charts(section(page, "lift")), charts(section(page, "trend"))
    assert list(drawn(forest)) == ["rare"]
    assert [trace["name"] for trace in trend["data"]] == ["rare (unreliable)"]
    titles = {forest["layout"]["xaxis"]["title"]["text"], trend["layout"]["yaxis"]["title"]["text"]}
    assert titles == {"lift against good"}


def test_every_figure_may_be_null(full):
    def emptied(table):
        for index, field in enumerate(table.schema):
            if field.type == pa.float64() and field.name not in ("weight_low", "weight_high"):
                table = table.set_column(index, field, pa.nulls(len(table), field.type))
        return table

    result = with_tables(full, **{name: emptied(table) for name, table in full.tables.items()})
    page = render(result).partition('<script id="library"')[0]
    assert not re.search(r"\b(None|nan|NaN)\b", page + result._repr_html_())
    chart = charts(section(page, "lift"))[0]
    assert [note["text"] for note in chart["layout"]["annotations"]] == ["undefined"] * len(drawn(chart))


def test_one_row_with_weight_zero():
    result = evaluate({"reward": [1.0], "behavior_prob": [0.5], "target_prob": [0.0]}, Config(bandit=True))
    assert 'class="card unreliable"' in render(result)


def test_fifty_policies_all_get_a_decision():
    log = bandit_log(2000) | {"country": np.repeat(["de", "fr"], 1000)}
    log |= {f"target_prob_p{n}": np.where(log["action"], 0.3 + n / 100, 0.7 - n / 100) for n in range(48)}
    page = render(evaluate(log, Config(bandit=True, segments=["country"])))
    assert section(page, "decisions").count("<tr class=") == 50
    overall, *by_segment = charts(section(page, "lift"))
    assert (len(drawn(overall)), len(by_segment)) == (50, 6)
    assert "Showing 6 of 50" in section(page, "lift")


@pytest.mark.parametrize("reward, harmful", [("reward", "loses"), ("reward:min", "gains")])
def test_many_segments_show_the_largest_and_the_worst(reward, harmful):
    sizes = {f"large{n}": 1000 + 2 * n for n in range(10)} | {f"middling{n}": 800 for n in range(30)}
    sizes |= {"loses": 600, "gains": 600, "uncovered": 10}
    names = np.repeat(list(sizes), list(sizes.values()))
    log = bandit_log(len(names)) | {"s": names}
    log["reward"] += log["action"] * ((names == "gains") * 3.0 - (names == "loses") * 3.0)
    del log["target_prob_rare"]
    page = render(evaluate(log, Config(bandit=True, segments=["s"], rewards=[reward])))
    labels = set(drawn(charts(section(page, "lift"))[0]))
    assert len(labels) == 21 and labels > {"overall", f"s={harmful}", *(f"s=large{n}" for n in range(10))}
    assert {"s=loses", "s=gains"} - labels
    assert "s=uncovered" in section(page, "overlap") and "s=large0" in section(page, "overlap")


def test_100_000_segments_stay_under_5_mb():
    log = bandit_log(100_000) | {"user": np.arange(100_000)}
    del log["target_prob_rare"]
    page = render(evaluate(log, Config(bandit=True, segments=["user"])))
    assert len(page.encode()) < 5_000_000
    assert "Showing 20 of 100,000" in section(page, "lift")


def test_a_notebook_shows_decisions_and_warnings_without_scripts(full):
    shown = full._repr_html_()
    assert shown.count('<td class="why"><p>') == 4 and "Look at &lt;/script&gt;" in shown
    assert "<script" not in shown and ODD_POLICY not in shown and "&lt;i&gt;$new$" in shown


@pytest.mark.parametrize("kind", ["lift", "trade-off", "estimators", "weights", "ess", "trend", "distribution"])
def test_each_plot_is_a_valid_figure(full, kind):
    figure = full.plot(kind, policy=ODD_POLICY)
    assert any(value is not None for value in figure.data[0].y)
    assert not re.search(r"<i>|\$", str(figure.to_dict()["data"]) + figure.layout.title.text)


def test_plot_compares_policies_or_one_policys_segments(plain):
    assert list(drawn(plain.plot().to_dict())) == ["good", "rare"]
    assert list(drawn(plain.plot(policy="good").to_dict())) == ["overall", "country=de", "country=fr"]


@pytest.mark.parametrize(
    "call, message",
    [({"kind": "trend"}, "no plot 'trend'"), ({"policy": "god"}, "mean good"), ({"metric": "x"}, "'x'")],
)
def test_plot_names_what_the_result_lacks(plain, call, message):
    with pytest.raises(InputError, match=message):
        plain.plot(**call)


def test_libraries_load_only_when_needed():
    script = """
import sys, ope_beam
log = {"reward": [1.0], "behavior_prob": [0.5], "target_prob": [0.4]}
result = ope_beam.evaluate(log, ope_beam.Config(bandit=True))
assert not {"plotly", "jinja2"} & set(sys.modules)
from ope_beam.report.html import render
render(result.tables, result.run)
assert "plotly.basedatatypes" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    if not path:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=OFFLINE, chromium_sandbox=not is_root)


@pytest.fixture(scope="module")
def opened(browser, full, tmp_path_factory):
    """The page once drawn, what its console said, and what it asked for besides itself."""
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_bytes(render(full).encode())
    page, messages, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))
    page.on("request", lambda request: request.url == path.as_uri() or requests.append(request.url))
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]")
    return page, messages, requests


def test_the_browser_draws_every_chart_offline_and_without_complaint(opened):
    page, messages, requests = opened
    assert page.locator(".chart").count() == page.locator(".chart:has(.cartesianlayer .trace)").count() == 14
    assert (messages, requests) == ([], [])


def test_markup_in_names_shows_as_text(opened):
    page, _, _ = opened
    expected = {f"s={name}" for name in MARKUP}
    assert expected <= set(page.locator("#lift .ytick text").all_text_contents())
    assert expected <= set(page.locator(".map bdi").all_text_contents())
    assert any(text.startswith(ODD_POLICY) for text in page.locator("#overlap .legendtext").all_text_contents())
    assert page.locator("img, i, u, bdi b, .ytick tspan").count() == 0


@pytest.mark.parametrize("width", [1280, 360])
def test_charts_fit_the_window_and_keep_room_to_draw(opened, width):
    page, _, _ = opened
    page.set_viewport_size({"width": width, "height": 800})
    for chart in page.locator(".chart").all():
        chart.locator(f'.main-svg[width="{round(chart.bounding_box()["width"])}"]').first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert min(area.bounding_box()["width"] for area in page.locator(".nsewdrag").all()) > width / 4
