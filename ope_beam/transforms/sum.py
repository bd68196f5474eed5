"""Sums episodes, and combines the partial sums."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam

from ope_beam.checking.outcomes import require_matches
from ope_beam.config import Config
from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.episodes.rejects import require_valid
from ope_beam.errors import InputError
from ope_beam.estimation.sums.blocks import Accumulator, Sums
from ope_beam.models.fitting import Models
from ope_beam.stages import Stages
from ope_beam.tally import Tally
from ope_beam.transforms.base import Branches, Stage, flattened, is_one_window
from ope_beam.transforms.counters import count_summed
from ope_beam.transforms.merge import MergePerKey
from ope_beam.transforms.second_pass import Modelled, beside_models

_TALLY_KEY = "tally"


class SumBranches(Stage):
    """Several collections of episodes to one `Sums`. Each is combined by itself, so that only totals are flattened.

    With --fit, the elements are `Modelled`.
    """

    def expand(self, branches: Branches) -> beam.PCollection[Sums]:
        totals = []
        for name, episodes in branches.items():
            self.stages.embed_tables(episodes.pipeline)
            partial = episodes | f"Sum{name}" >> beam.FlatMap(_keyed_sums, self.stages)
            totals.append(partial | f"Combine{name}" >> MergePerKey())
        combined = flattened(totals)
        if is_one_window(combined):  # an empty log must also give a result, which is an error
            return combined.pipeline | beam.Impulse() | "Gather" >> beam.Map(_gather, beam.pvalue.AsIter(combined))
        return self._by_window(combined)

    def _by_window(self, combined: beam.PCollection) -> beam.PCollection:
        sums = combined | beam.WithKeys(0) | "Window" >> beam.GroupByKey() | "Gather" >> beam.MapTuple(_gather)
        if sums.is_bounded:
            counts = sums | "Counts" >> beam.Map(_counts) | "AllWindows" >> beam.WindowInto(beam.window.GlobalWindows())
            total = counts | "Total" >> beam.CombineGlobally(_merged_tallies).without_defaults()
            total | "RequireEpisodes" >> beam.Map(_require_episodes, self.stages)
        # A window may hold only the later rows of episodes, or outcomes.
        return sums | "WithEpisodes" >> beam.Filter(lambda window_sums: _has_episodes(window_sums.tally))


@beam.typehints.with_input_types(EpisodeBatch)
@beam.typehints.with_output_types(Sums)
class SumEpisodes(SumBranches):
    """Reduces episodes to the sums from which every estimate follows. Their size does not grow with the episodes.

    It takes what `GroupEpisodes` gave.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage. None means the defaults.
        models: What `FitModels` gave. It is needed if `config.fit` names a model.

    Returns:
        One `Sums` per window that has episodes, for `Summarize` or `WriteRun`.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> rows = [
        ...     {"episode_id": 7, "step": 1, "reward": 1.0, "behavior_prob": 0.5, "target_prob": 0.25},
        ...     {"episode_id": 7, "step": 0, "reward": 0.0, "behavior_prob": 0.5, "target_prob": 1.0},
        ... ]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     episodes = pipeline | beam.Create(rows) | ope_beam.CheckSteps() | ope_beam.GroupEpisodes()
        ...     _ = episodes | ope_beam.SumEpisodes() | beam.Map(lambda sums: print(sums.policies))
        ['target']
    """

    def __init__(
        self, config: Config | Mapping[str, Any] | None = None, models: beam.PCollection[Models] | None = None
    ) -> None:
        super().__init__(config)
        self.models = models
        if self.config.fit and models is None:
            raise InputError("With fit in the config, SumEpisodes needs models=episodes | FitModels(config).")

    def expand(self, episodes: beam.PCollection[EpisodeBatch]) -> beam.PCollection[Sums]:
        if self.models is not None:
            episodes = beside_models(episodes, self.models)
        return super().expand({"": episodes})


def _keyed_sums(episodes: EpisodeBatch | Modelled, stages: Stages) -> Iterator[tuple[str, Sums]]:
    """Each policy and segment column gets a key of its own, so that several workers can merge them."""
    sums = stages.sum(episodes.batch, episodes.models) if isinstance(episodes, Modelled) else stages.sum(episodes)
    count_summed(sums.tally)
    yield _TALLY_KEY, Sums(sums.tally)
    for key, block in sums.blocks.items():
        # Inputs that differ in their columns must be refused before their sums meet.
        yield json.dumps(key), Sums(Tally(facts=sums.tally.facts), {key: block})


def _gather(_: object, pieces: Iterable[Accumulator[Sums]]) -> Sums:
    return Sums.gathered([piece.result() for piece in pieces])


def _counts(sums: Sums) -> Tally:
    """Without the facts, in which windows may differ."""
    tally = sums.tally
    return Tally(counts=tally.counts, unmatched_outcomes=tally.unmatched_outcomes, outcome_tables=tally.outcome_tables)


def _merged_tallies(tallies: Iterable[Tally]) -> Tally:
    return Tally.merged(tallies)


def _has_episodes(tally: Tally) -> bool:
    return bool(tally.counts.get("episodes_used") or tally.counts.get("episodes_rejected"))


def _require_episodes(total: Tally, stages: Stages) -> None:
    """What may be true of one window is an error if it is true of all."""
    require_matches(total, stages.config)
    if not _has_episodes(total):
        require_valid(total, stages.config)
