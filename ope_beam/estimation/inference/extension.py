"""What becomes of the estimates where episodes go on past the log.

With a model, the run *extends* them: it estimates the whole value, and the logger's likewise, as one more policy.
Without one, it estimates the value over the logged steps, and says so.
"""

import numpy as np

from ope_beam.arrays import Floats
from ope_beam.config import Config
from ope_beam.estimation.estimators import checks
from ope_beam.estimation.estimators.discounting import discounted_steps
from ope_beam.estimation.estimators.estimator import Basis, Estimator
from ope_beam.estimation.estimators.importance import logged
from ope_beam.estimation.inference.statistics import Statistics
from ope_beam.tally import Tally

MAX_SHARE_PAST_CUT = 0.1


class Extension:
    """It `is_made` if some episodes were cut off, and a model can stand for the rest of them."""

    def __init__(self, tally: Tally, config: Config) -> None:
        self.config = config
        self.cut_episodes = tally.counts.get("episodes_cut_off", 0)
        has_model = bool({"q", "ratio"} & set(config.fit) or {"q", "u"} & tally.columns)
        self.is_made = bool(self.cut_episodes) and has_model
        self.stops_at_cuts = bool(self.cut_episodes) and not has_model

    def sees_past_cuts(self, estimator: Estimator) -> bool:
        return estimator.basis is Basis.VISITS or (estimator.has_model and not self.config.continuing)

    def trusts_model(self, estimator: Estimator) -> bool:
        """Whether nothing corrects the model's value of the steps that were not logged."""
        return self.is_made and estimator.has_model and estimator.basis is not Basis.VISITS

    @property
    def has_endless_rest(self) -> bool:
        """Whether nothing limits what an episode may earn after its cut."""
        return bool(np.isinf(discounted_steps(self.config)))

    def model_error(self, statistics: Statistics, estimator: Estimator) -> Floats | float:
        """How far an estimator that trusts the model may be off, for the steps that were not logged.

        The episodes that were cut off may be those that last. So each may earn as the logged steps do for as long as
        the discount and the horizon allow, or v may be wrong by its whole size.
        """
        if not self.trusts_model(estimator) or self.config.continuing:
            return 0.0
        _, share = statistics.mean(checks.share_past_cut.name).interval(self.config.confidence)
        share = np.nan_to_num(share)
        returns = statistics.moments.shape(logged.name)
        logged_steps = discounted_steps(self.config, end=statistics.mean_length)
        steps = logged_steps if self.has_endless_rest else discounted_steps(self.config)  # if endless, it is unreliable
        rest = (np.abs(returns.mean) + returns.deviation) * steps / logged_steps
        stand_ins = np.sqrt(share * statistics.of(checks.squared_value_past_cut).value)
        return np.fmax(share * rest, stand_ins)
