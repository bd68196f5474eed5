"""Each feature's cost through each interface, as a multiple of the plain run's."""

import contextlib
import io
import warnings

import apache_beam as beam
import pyarrow.parquet as pq
import yaml

import ope_beam
from benchmarks import formats, logs
from benchmarks.timing import DATA, median_seconds
from ope_beam.cli.beam_flags import beam_options
from ope_beam.cli.main import main
from ope_beam.report.html import render

SMALL = 1000
INTERFACES = ("command", "`evaluate()`", "transform")
HEADER = ("feature", *(f"{interface}, {size}" for size in ("small", "large") for interface in INTERFACES))


def _features():
    def given(source):
        return {"policies": {"target": str(source)}, "columns": {"target_prob": ""}}

    table = given(logs.policy_file())
    on_x = table | {"features": ["x"], "columns": {"target_prob": "", "state": ""}}
    categories = DATA / "categories.csv"
    categories.write_text("action,kind\n" + "".join(f"{action},{action % 3}\n" for action in range(logs.ACTIONS)))
    support = table | {"behavior_table": str(logs.policy_file(uniform=True))}
    return {
        "plain": {},
        "`--bandit`": {"bandit": True},
        "`--time`": {"time": "step"},
        "`--horizon`": {"horizon": 10},
        "`--where`": {"where": ["x>0"]},
        "policy table": table,
        "policy function": given("benchmarks.logs:policy"),
        "`--behavior-table`": support,
        "`--cluster`": {"cluster": "user"},
        "tabular q and ratio": table | {"fit": ["q", "ratio"]},
        "linear q and ratio": on_x | {"fit": ["q", "ratio"]},
        "boosted q": on_x | {"fit": ["q"], "q_model": "boosting"},
        "boosted behavior": on_x | {"fit": ["behavior"]},
        "tabular behavior": table | {"fit": ["behavior"]},
        "`--state-values`": {"state_values": True},
        "`--clip` with bounds": {"clip": 5, "reward_range": [-9, 9]},
        "`--clip`, `--switch`, `--shrink` auto": {"clip": "auto", "switch": "auto", "shrink": "auto"},
        "`magic`": {"estimators": ["magic"]},
        "slates": {"estimators": ["slate_independent", "slate_pseudo_inverse"]},
        "`balanced`": {"loggers": {"behavior_prob": 1, "target_prob": 1}},
        "`mips`": support | {"action_categories": str(categories)},
        "`cressie_read`": {"estimators": ["cressie_read"], "return_range": [-99, 99]},
        "`--risk`": {"risk": [0.1]},
        "sample weights": {"columns": {"sample_weight": "inverse_chance"}},
        "`--ratio`": {"rewards": ["reward"], "ratios": {"aov": "reward/orders"}},
        "`pbm`": {"position_bias": [1.0] * 40, "discount": 1, "columns": {"target_position": "step", "step": "step"}},
        "a baseline": {"baseline": "b", "policies": {"b": table["policies"]["target"]}},
        "linear q with 500 states, for a column": {"fit": ["q"], "features": ["x"]},
        "`--session-gap`": {"session_gap": "30m", "time": "seen_at", "columns": {"episode_id": "user"}},
        "`truncated`": {"columns": {"truncated": "was_cut"}},
        "`--bandit --fit behavior`, with its balance": table | {"bandit": True, "fit": ["behavior"]},
        "`--continuing`": table | {"continuing": True, "segments": [], "fit": ["q", "ratio"]},
        "smooth q and ratio": on_x | {"fit": ["q", "ratio"], "features": ["vector"], "q_model": "smooth"},
    }


def _command(folder, settings):
    (DATA / "settings.yaml").write_text(yaml.safe_dump(settings))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(
            ["evaluate", str(folder), f"--config={DATA / 'settings.yaml'}", f"--output={DATA / 'out'}", "--overwrite"]
        )
    assert status == 0, errors.getvalue()


def _transform(folder, config, as_dicts=False, then=None):
    with beam.Pipeline(options=beam_options([])) as pipeline:
        log = pipeline | ope_beam.ReadLog(folder, config)
        log = log | beam.FlatMap(lambda table: table.to_pylist()) if as_dicts else log
        log | (then or ope_beam.EvaluatePolicies(config))


def _costs(folder, log, settings, repeats):
    config = ope_beam.Config(**settings)
    works = (
        lambda: _command(folder, settings),
        lambda: ope_beam.evaluate(log, config),
        lambda: _transform(folder, config),
    )
    return [median_seconds(work, repeats) for work in works]


def _cases(inputs, sizes):
    """Each feature's name, and for each size its folder, what `evaluate()` gets, and its settings."""
    for name, settings in _features().items():
        yield name, [(*each, settings) for each in inputs]
    join = {"join_on": ["episode_id", "step"], "no_outcome": "zero"}
    yield "`--outcomes`", [(*each, join | {"outcomes": [str(logs.outcomes(n))]}) for each, n in zip(inputs, sizes)]
    folders = map(logs.episode_rows, sizes)
    yield "`--episode-rows`", [(folder, pq.read_table(folder), {"episode_rows": True}) for folder in folders]
    for ending in ("parquet", *formats.DECODERS):
        yield f"{ending} files", [(folder, folder, {}) for folder in (logs.in_format(n, ending) for n in sizes)]


def rows(repeats, steps):
    """All in one process, so that imports, which every feature shares, do not hide the differences."""
    warnings.simplefilter("ignore")
    base = {"discount": 0.99, "segments": ["segment"]}
    inputs = [(folder, pq.read_table(folder)) for folder in (logs.shaped(SMALL, files=1), logs.shaped(steps))]
    _costs(*inputs[0], base, 1)
    plain = []
    for name, cases in _cases(inputs, (SMALL, steps)):
        costs = [cost for folder, log, settings in cases for cost in _costs(folder, log, base | settings, repeats)]
        cells = [f"{cost / unit:.1f}" for cost, unit in zip(costs, plain)] or [f"{cost:.3f} s" for cost in costs]
        yield name, *cells
        plain = plain or costs

    config = ope_beam.Config(**base)
    results = [[ope_beam.evaluate(logs.table(size, seed=day), config) for day in range(7)] for size in (SMALL, steps)]
    for name, column, work in (
        ("making dict rows, alone", 2, lambda size: _transform(inputs[size][0], config, True, beam.Map(len))),
        ("dict rows", 2, lambda size: _transform(inputs[size][0], config, as_dicts=True)),
        ("`merge` of 7 runs", 1, lambda size: ope_beam.merge(results[size])),
        ("the report alone", 0, lambda size: render(results[size][0].tables, results[size][0].run)),
    ):
        costs = {3 * size + column: median_seconds(lambda: work(size), repeats) for size in (0, 1)}  # noqa: B023
        yield name, *(f"{costs[index] / unit:.2f}" if index in costs else "" for index, unit in enumerate(plain))
