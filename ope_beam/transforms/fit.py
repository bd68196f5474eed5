"""Fits models from mergeable statistics, so that no worker sees the whole log."""

import apache_beam as beam

from ope_beam.episodes.batch import EpisodeBatch
from ope_beam.estimation.sums.blocks import Accumulator
from ope_beam.models.fitting import FitSums, Models
from ope_beam.stages import Stages
from ope_beam.transforms.base import Stage
from ope_beam.transforms.merge import MergePerKey
from ope_beam.transforms.second_pass import Modelled, beside_models


@beam.typehints.with_input_types(EpisodeBatch)
@beam.typehints.with_output_types(Models)
class FitModels(Stage):
    """Fits the models that `config.fit` names. Episodes are dealt into folds, and no fold's models see its episodes.

    It takes what `GroupEpisodes` gave.

    Args:
        config: A `Config`, or a dict of its settings: the same for every stage.

    Returns:
        One element per window, which holds every fold's models. Give it to `SumEpisodes` as `models`.

    Example:
        >>> import apache_beam as beam
        >>> import ope_beam
        >>> config = ope_beam.Config(bandit=True, policies={"even": "uniform:2"}, fit=["q"])
        >>> rows = [{"state": 0, "action": n % 2, "reward": n % 2, "behavior_prob": 0.5} for n in range(100)]
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     episodes = pipeline | beam.Create(rows) | ope_beam.CheckSteps(config) | ope_beam.GroupEpisodes(config)
        ...     models = episodes | ope_beam.FitModels(config)
        ...     results = episodes | ope_beam.SumEpisodes(config, models) | ope_beam.Summarize(config)
        ...     _ = results | beam.Map(lambda result: print("dr" in result.estimates["estimator"].to_pylist()))
        True
    """

    def expand(self, episodes: beam.PCollection[EpisodeBatch]) -> beam.PCollection[Models]:
        models = episodes | self._part(FitPass(self.config))
        if self.stages.fit_passes == 2:
            models = beside_models(episodes, models) | "WithBasis" >> self._part(FitPass(self.config))
        return models


@beam.typehints.with_output_types(Models)
class FitPass(Stage):
    """One pass of a fit. In a second one, the elements are `Modelled` by what the first gave."""

    def expand(self, episodes: beam.PCollection) -> beam.PCollection[Models]:
        self.stages.embed_tables(episodes.pipeline)
        return (
            episodes
            | "Sum" >> beam.Map(_fit_sums, self.stages)
            | beam.WithKeys("models")
            | "Combine" >> MergePerKey()
            | "Solve" >> beam.Map(_fit, self.stages)
        )


def _fit_sums(episodes: EpisodeBatch | Modelled, stages: Stages) -> FitSums:
    if isinstance(episodes, Modelled):
        return stages.fit_sums(episodes.batch, episodes.models)
    return stages.fit_sums(episodes)


def _fit(sums: Accumulator[FitSums], stages: Stages) -> Models:
    return stages.fit(sums.result())
