"""Beam transforms: one thin wrapper per stage. They hold no formula.

    ReadLog -> CheckSteps or JoinOutcomes -> GroupEpisodes -> [FitModels] -> SumEpisodes -> Summarize or WriteRun

`EvaluatePolicies` and `EvaluateLog` compose them.
"""

from ope_beam.transforms import coders  # noqa: F401 (it registers them)
