"""Reads the sums of format version 1 into today's types.

There, a block is a flat set of *parts*, each with a name such as `moments:reward` and a few arrays whose columns mean
different things. It lacks the shapes of lifts and residuals, so intervals use those of values and returns. It lacks the
tests of assumptions, so an estimator that makes one is not reliable.
"""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from ope_beam.arrays import Array
from ope_beam.estimation.sums import segments
from ope_beam.estimation.sums.blocks import Block, Key, Sums, Topic
from ope_beam.estimation.sums.grid import Grid
from ope_beam.estimation.sums.moments import UNWEIGHTED, RatioMoments
from ope_beam.estimation.sums.return_bins import Bins, ReturnBins
from ope_beam.runs.migration.tally import tally_of_version_1

_Fields = dict[str, Any]
_Parts = dict[str, _Fields]
_UNUSED_TERMS = ("contrast", "baseline:contrast")


def from_version_1(manifest: dict[str, Any], arrays: Mapping[str, Array]) -> Sums:
    def fields_of(part: dict[str, Any]) -> _Fields:
        stored = part["fields"].items()
        return {name: arrays[value["array"]] if isinstance(value, dict) else value for name, value in stored}

    blocks = {}
    for block in manifest["blocks"]:
        key = msgspec.convert(block["key"], Key)
        parts = {name: fields_of(part) for name, part in block["parts"].items()}
        blocks[key] = Block(block["column"], block["values"], _READERS[key.topic](parts))
    return Sums(tally_of_version_1(manifest["tally"]), blocks)


def _segments(parts: _Parts) -> segments.SegmentSums:
    metrics = [name.removeprefix("moments:") for name in parts if name.startswith("moments:")]
    by_step = None
    if "by_step" in parts:
        by_step = segments.StepSums(Grid(**parts["by_step"]), Grid(**parts["squares_by_step"]))
    return segments.SegmentSums(
        steps=parts["steps"]["values"],
        represented_steps=parts["steps"]["values"],
        ratios={},
        metrics={metric: _metric(parts, metric) for metric in metrics},
        by_step=by_step,
        histogram=parts["histogram"]["values"],
        heaviest=segments.HeaviestWeights(parts["tail"]["counts"], key=parts["tail"]["rows"][:, 0]),
        rounding=None,
        unsupported=parts["unsupported"]["values"][:, 0] if "unsupported" in parts else None,
        visits=segments.VisitSums(*parts["visits"]["values"].T) if "visits" in parts else None,
    )


def _metric(parts: _Parts, metric: str) -> segments.MetricSums:
    moments = _in_use(_moments(parts[f"moments:{metric}"]))
    groups = parts.get(f"groups:{metric}")
    bins = parts.get(f"returns:{metric}")
    influential = parts[f"influence:{metric}"]
    key, score, log_weight, episode_return = influential["rows"].T
    minus_lowest_return, highest_return, minus_lowest_reward, highest_reward = parts[f"range:{metric}"]["values"].T
    return segments.MetricSums(
        terms=segments.TermSums(moments, _in_use(Grid(**groups)) if groups else None),
        shapes=None,
        returns=segments.Extremes(-minus_lowest_return, highest_return),
        rewards=segments.Extremes(-minus_lowest_reward, highest_reward),
        influential=segments.InfluentialEpisodes(
            counts=influential["counts"],
            key=key,
            score=score,
            log_weight=log_weight,
            episode_return=episode_return,
            episode_id=influential["names"],
        ),
        return_bins=_return_bins(bins) if bins else None,
    )


def _in_use[Terms: (RatioMoments, Grid)](terms: Terms) -> Terms:
    return terms.only([label for label in terms.labels if label not in _UNUSED_TERMS])


def _moments(fields: _Fields) -> RatioMoments:
    """The products of degree three are missing. They follow from the others where D is 1, and else nearly do.

    Each is taken as the product with one more D, over the size of D that goes with it.
    """
    gram, fourth = fields["gram"], fields["fourth"]
    terms = np.arange(len(fields["labels"]))
    denominators = len(terms) + fields["over"]
    with np.errstate(all="ignore"):
        beside_residuals = np.sqrt(fourth[..., 2] / gram[:, terms, terms])  # sum e^2 D^2 / sum e^2
        alone = np.sqrt(fourth[..., 4] / gram[:, denominators, denominators])  # sum D^4 / sum D^2
        third = fourth[..., 1:] / np.stack([beside_residuals, beside_residuals, alone, alone], axis=-1)
    return RatioMoments(**fields, plain=UNWEIGHTED, third=np.where(fourth[..., 1:] == 0, 0, third))


def _return_bins(fields: _Fields) -> ReturnBins:
    minus_lowest, highest = fields["ends"].T
    episodes, returns, weights, weighted_returns, square_weights = fields["sums"].T
    bins = Bins(
        lowest=-minus_lowest,
        highest=highest,
        episodes=episodes,
        returns=returns,
        weights=weights,
        weighted_returns=weighted_returns,
        square_weights=square_weights,
        square_episodes=episodes,  # every sample weight was 1
        cross_weights=weights,
    )
    return ReturnBins(fields["counts"], fields["scale"], bins)


def _states(parts: _Parts) -> segments.StateSums:
    return segments.StateSums({metric: _moments(fields) for metric, fields in parts.items()})


_READERS: dict[Topic, Callable[[_Parts], Any]] = {
    Topic.SEGMENTS: _segments,
    Topic.STATES: _states,
    Topic.SUPPORT: lambda parts: segments.SupportSums(parts["mass"]["values"]),
    Topic.FITS: lambda parts: segments.FitMeasures(*parts["mean"]["values"].T),
}
