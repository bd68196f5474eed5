"""The Arrow schema of every output table, with a description of each column. `schemas/` is generated from these."""

import pyarrow as pa

TEXT = pa.string()
NUMBER = pa.float64()
COUNT = pa.int64()
FLAG = pa.bool_()
Column = tuple[str, pa.DataType, str]  # name, type and description


def _schema(description: str, *columns: Column) -> pa.Schema:
    fields = [pa.field(name, kind, metadata={"description": text}) for name, kind, text in columns]
    return pa.schema(fields, metadata={"description": description})


def _error_and_interval(prefix: str, quantity: str) -> list[Column]:
    return [
        (f"{prefix}std_error", NUMBER, f"The standard error of {quantity}."),
        (f"{prefix}ci_low", NUMBER, f"The lower end of the interval for {quantity}."),
        (f"{prefix}ci_high", NUMBER, f"The upper end of the interval for {quantity}."),
    ]


POLICY = ("policy", TEXT, "The policy's name; 'behavior' is the logger.")
METRIC = ("metric", TEXT, "The reward column.")
ESTIMATOR = ("estimator", TEXT, "The estimator's name.")
SEGMENT = [
    ("segment", TEXT, "The segment column; null for the whole log."),
    ("segment_value", TEXT, "Its value at the episodes' first step."),
]
EPISODES = ("episodes", COUNT, "The number of valid episodes.")
VERDICT = ("verdict", TEXT, "reliable, unreliable or unidentified.")
REASON = [
    ("reason", TEXT, "Why, in plain language."),
    ("reason_code", TEXT, "The kind of reason, for programs. Unlike the wording, it never changes."),
]
ESS = ("ess", NUMBER, "The effective sample size, (sum W)^2 / sum W^2.")
MEAN_WEIGHT = ("mean_weight", NUMBER, "The mean weight, which is 1 in expectation where support holds.")

SCHEMAS = {
    "estimates": _schema(
        "One row per policy, metric, segment and estimator.",
        POLICY,
        METRIC,
        *SEGMENT,
        ESTIMATOR,
        ("headline", FLAG, "Whether this estimator gives the decision for the policy, metric and segment."),
        ("setting", NUMBER, "The value of --clip, --switch or --shrink that was used; null if unlimited."),
        ("value", NUMBER, "The estimated return per episode."),
        *_error_and_interval("", "the value"),
        ("baseline", TEXT, "The policy that lift is measured against: 'behavior' unless --baseline is given."),
        ("lift", NUMBER, "The value minus the baseline's."),
        *_error_and_interval("lift_", "the lift, paired"),
        ("relative_lift", NUMBER, "The lift over the size of the baseline's value."),
        *_error_and_interval("relative_lift_", "the relative lift; null where the baseline's value may be 0"),
        ("bias_bound", NUMBER, "For clipped_pdis: at most how far clipping moves the value."),
        ("bound_low", NUMBER, "For clipped_pdis with a range: a lower bound that holds even where support fails."),
        ("bound_high", NUMBER, "The upper bound to go with it."),
        ("guaranteed_low", NUMBER, "As bound_low, but valid at any sample size (empirical Bernstein)."),
        ("guaranteed_high", NUMBER, "The upper bound to go with it."),
        EPISODES,
        ("effective_episodes", NUMBER, "About how many episodes the standard error rests on."),
        ("episodes_needed", COUNT, "The episodes that would detect --detect-lift with 80% power."),
        VERDICT,
        *REASON,
        ("decision", TEXT, "better, worse or inconclusive. It is adjusted for the number of policies and segments."),
        ("stands_in_for", TEXT, "The estimator that would have been the headline, had it not been unreliable."),
        (
            "tied",
            FLAG,
            "In overall headline rows, among several policies: whether no other is shown to be better on this metric.",
        ),
        (
            "confounding_limit",
            NUMBER,
            "With --fit behavior and --bandit, overall: the odds ratio, up to 100, by which an unlogged confounder "
            "could make the decision inconclusive. It is 1 if it is so already, and null for episodes and ratios.",
        ),
    ),
    "overlap": _schema(
        "One row per policy and segment.",
        POLICY,
        *SEGMENT,
        EPISODES,
        ("steps", COUNT, "Their number of steps."),
        ESS,
        MEAN_WEIGHT,
        ("mean_weight_std_error", NUMBER, "The standard error of the mean weight."),
        ("max_weight_share", NUMBER, "The largest weight over the sum of weights."),
        ("pareto_k", NUMBER, "The shape of the weights' tail; null for short or tied tails."),
        ("unsupported_mass", NUMBER, "The policy's probability on actions that the logger cannot take, per step."),
        ("marginal_ess", NUMBER, "The effective number of steps under the marginal ratio u."),
        VERDICT,
        *REASON,
    ),
    "overlap_by_step": _schema(
        "One row per policy, segment and step, thinned if very many. Finished episodes keep their last weight.",
        POLICY,
        *SEGMENT,
        ("step", COUNT, "The step, counted from 0."),
        ESS,
        MEAN_WEIGHT,
    ),
    "weight_histogram": _schema(
        "One row per policy, segment and non-empty bin of final weights.",
        POLICY,
        *SEGMENT,
        ("weight_low", NUMBER, "The bin's lower end. Both ends are 0 in the bin of zero weights."),
        ("weight_high", NUMBER, "The bin's upper end; null in the last."),
        ("episodes", COUNT, "The episodes in the bin."),
    ),
    "influential": _schema(
        "Per policy, metric and segment, the episodes that add most to pdis.",
        POLICY,
        METRIC,
        *SEGMENT,
        ("rank", COUNT, "1 for the largest."),
        ("episode_id", TEXT, "Null if the log has no ids."),
        ("weight", NUMBER, "The episode's final weight."),
        ("episode_return", NUMBER, "Its discounted return."),
        ("share", NUMBER, "Its share of the pdis estimate."),
    ),
    "unsupported": _schema(
        "With --policy behavior=SOURCE: where each policy takes actions that the logger cannot, largest first.",
        POLICY,
        ("state", TEXT, "The key of the logger's table, if it is one."),
        ("action", TEXT, "The action."),
        ("mass", NUMBER, "Its part of unsupported_mass."),
    ),
    "audit": _schema(
        "With --policy behavior=SOURCE: how often actions were logged, against how often the logger should take them.",
        *SEGMENT,
        ("actions", TEXT, "An action, a group of actions, or those of some probability, in words."),
        ("logged", NUMBER, "The steps that took one of them, with their sample weights."),
        ("expected", NUMBER, "The sum of the logger's probabilities of them, likewise."),
        ("failed", FLAG, "Whether chance cannot explain the difference."),
    ),
    "state_values": _schema(
        "With --state-values: one row per policy, metric, state and estimator.",
        POLICY,
        METRIC,
        ("state", TEXT, "The state."),
        ESTIMATOR,
        ("value", NUMBER, "The estimated return from the first visit on."),
        ("std_error", NUMBER, "Its standard error."),
        ("visits", COUNT, "The episodes that visit the state."),
        ESS,
    ),
    "distribution": _schema(
        "With --risk: up to about 200 points of the return's estimated CDF, per policy, metric and segment.",
        POLICY,
        METRIC,
        *SEGMENT,
        ("episode_return", NUMBER, "A return that was logged."),
        ("cdf", NUMBER, "The policy's probability of a return up to this one."),
    ),
    "risk": _schema(
        "With --risk: one row per policy, metric, segment, measure and level.",
        POLICY,
        METRIC,
        *SEGMENT,
        (
            "measure",
            TEXT,
            "variance, quantile, or cvar: the mean of the worst returns, which for a cost are the highest.",
        ),
        ("level", NUMBER, "The quantile's level, or the share of returns in cvar."),
        ("value", NUMBER, "The estimate."),
        *_error_and_interval("", "the value"),
        ("lift", NUMBER, "The value minus the logger's."),
        ("lift_std_error", NUMBER, "The standard error of the lift, paired."),
        VERDICT,
        *REASON,
    ),
    "fits": _schema(
        "With --fit: diagnostics of the fitted models, averaged over folds.",
        POLICY,
        ("model", TEXT, "q, ratio or behavior."),
        ("measure", TEXT, "The diagnostic's name."),
        ("value", NUMBER, "Its value."),
        ("about", TEXT, "What it means."),
    ),
    "balance": _schema(
        "With --fit behavior and --bandit: how the rows of each action differ from the whole log, per feature.",
        ("action", TEXT, "One of the 50 commonest actions."),
        (
            "feature",
            TEXT,
            "A number's column, COLUMN[i] in a vector, COLUMN=VALUE for a label, or 'COLUMN is missing'.",
        ),
        ("ess", NUMBER, "The effective number of the action's rows, after weighting."),
        ("mean", NUMBER, "The feature's mean over all rows that have it."),
        ("mean_before", NUMBER, "Its mean over the action's rows."),
        ("mean_after", NUMBER, "The same, with each row weighted by 1 over its fitted probability."),
        ("difference_before", NUMBER, "mean_before - mean, in standard deviations of the feature."),
        ("difference_after", NUMBER, "The same for mean_after. It is near 0 if the weights balance the feature."),
    ),
    "trend": _schema(
        "In a merged run: each of its runs' overall headline estimates.",
        ("run", TEXT, "The run's id."),
        ("start", TEXT, "The start of its --starts-in, or else when it ran."),
        POLICY,
        METRIC,
        ESTIMATOR,
        ("value", NUMBER, "The run's own estimate."),
        ("lift", NUMBER, "Its lift."),
        *_error_and_interval("lift_", "the lift"),
        ("relative_lift", NUMBER, "The lift over the size of the baseline's value."),
        *_error_and_interval("relative_lift_", "the relative lift"),
        VERDICT,
    ),
}
