"""Decides which roles the settings call for, and finds the column for each among one file's names."""

from collections.abc import Mapping, Sequence

from ope_beam.checking.policy_columns import find_behavior, find_lists, find_policy_inputs, find_positions, find_targets
from ope_beam.checking.role_finder import RoleFinder
from ope_beam.checking.roles import Roles, role_in
from ope_beam.checking.selection import Condition
from ope_beam.checking.sessions import find_session_owner
from ope_beam.checking.unused import note_unused
from ope_beam.config import Config
from ope_beam.config.log import LogOptions
from ope_beam.config.models import BEHAVIOR, ModelOptions
from ope_beam.errors import InputError
from ope_beam.policies.policy import Policy
from ope_beam.values.names import column_named, plain_name
from ope_beam.values.roles import OF_ACTIONS, RLLIB_EPISODE_ID

_IF_LISTS = "If a row holds its steps in lists, give --episode-rows."


def resolve(names: Sequence[str], config: Config, policies: Mapping[str, Policy], source: str) -> Roles:
    """The roles among the columns `names` of the file `source`. Raises `InputError` if a needed one is missing.

    `policies` are those that are not columns of the log, the behavior table among them.
    """
    finder = RoleFinder(names, config.columns, source)

    if config.bandit:
        _find_event_id(finder, config.event_id, config.join_on)
    else:
        if config.session_gap:
            find_session_owner(finder, config.cluster)
        else:
            _find_episode_id(finder, config.episode_rows)
        finder.optional("done")
        finder.optional("truncated")
        if not config.time:
            finder.required("step", f"Or order the rows with --time COLUMN. {_IF_LISTS}")
    _find_time(finder, config.time, config.selects_by_time)
    _find_rewards(finder, config)
    finder.optional("sample_weight")

    if config.position_bias:
        find_positions(finder)
    else:
        find_behavior(finder, policies, config.fit)
        find_targets(finder, policies, config.fit)
    if policies or "behavior" in config.fit:
        _find_action(finder, config.densities)
    if config.continuing:
        _require_extension(finder, config.fit)
    _find_state(finder, config)
    _find_cluster(finder, config.cluster, config.requested)

    for name in config.features:
        finder.named(f"feature:{name}", name, "feature", "--feature")
    if "q" in config.fit:
        _require_features_before_action(finder, config.features)
    for name in config.loggers:
        finder.named(f"logger:{name}", name, "number", "--logger")
    if config.action_categories is not None:
        for name in policies[BEHAVIOR].categories.columns:
            finder.named(f"category:{name}", name, "label", "--action-categories")
    for segment in config.segments:
        _find_segment(finder, segment)
    for condition in map(Condition, config.where):
        finder.named(f"where:{condition.column}", condition.column, condition.kind, "--where")
    find_lists(finder, policies, config.fit)
    find_policy_inputs(finder, policies)
    note_unused(finder, config, policies)
    return finder.roles


def _find_episode_id(finder: RoleFinder, episode_rows: bool) -> None:
    if episode_rows and RLLIB_EPISODE_ID in finder.names and not finder.optional("episode_id"):
        finder.use("episode_id", RLLIB_EPISODE_ID, "id")
    else:
        others = f"{_IF_LISTS} For users' events, give --session-gap."
        finder.required("episode_id", f"If each row is one decision, give --bandit. {others}")


def _find_event_id(finder: RoleFinder, event_id: str | None, join_on: Sequence[str]) -> None:
    """A bandit row is an episode, so its event id is held under the key "episode_id"."""
    join_keys = [plain_name(key.partition("=")[0]) for key in join_on]
    is_part_of_a_key = len(join_keys) > 1 and plain_name("event_id") in join_keys  # so by itself it is no identity
    if event_id:
        finder.named("episode_id", event_id, "id", "--event-id")
    elif event_id is None and not is_part_of_a_key:
        finder.optional("event_id", key="episode_id")
    finder.roles.may_repeat = "episode_id" in finder.roles.columns
    if not finder.roles.may_repeat:
        finder.optional("episode_id")


def _find_time(finder: RoleFinder, time: str | None, selects_by_time: bool) -> None:
    if time:
        finder.named("time", time, "time", "--time")
    elif selects_by_time:
        finder.required("timestamp", "--starts-in and --reward-delay need each row's time.", key="time")


def _find_rewards(finder: RoleFinder, log: LogOptions) -> None:
    for metric in log.reward_columns:
        if log.names_rewards:
            finder.named(f"reward:{metric}", metric, "number", "--reward" if metric in log.metrics else "--ratio")
        else:
            finder.required("reward", "Name it with --reward COLUMN.", key=f"reward:{metric}")


def _find_action(finder: RoleFinder, is_continuous: bool) -> None:
    finder.required("action", "Policies given as tables or code, and fitted models, need the logged action.")
    if is_continuous:
        finder.roles.kinds[finder.roles.columns["action"]] = "number"


def _require_extension(finder: RoleFinder, fit: Sequence[str]) -> None:
    found = finder.roles.columns
    for policy in finder.roles.policies:
        has_q = "q" in fit or f"q:{policy}" in found or "q_values" in found
        if not has_q or not ("ratio" in fit or f"u:{policy}" in found):
            raise InputError(
                f"With --continuing, nothing extends the value of the policy {policy!r} past the end of "
                f"{finder.source}. Give --fit q --fit ratio, or a model's columns q, v and u."
            )


def _require_features_before_action(finder: RoleFinder, features: Sequence[str]) -> None:
    """A model that sees the action or the reward predicts away the very lift that is to be estimated."""
    found = finder.roles.columns
    later = {name for key, name in found.items() if role_in(key) in OF_ACTIONS}
    later |= {column_named(finder.mapping.get("action", "action"), finder.names, finder.source) or ""}
    for name in features:
        if found.get(f"feature:{name}") in later:
            raise InputError(
                f"{finder.source}: --feature {name!r} is known only once the action is chosen, and a model needs "
                "columns that were known before. Leave it out."
            )


def _find_state(finder: RoleFinder, models: ModelOptions) -> None:
    if models.state_values:
        finder.required("state")
    elif models.fit and not models.features:
        finder.required("state", "Or fit on other columns with --feature COLUMN.")
    elif models.fit:
        finder.optional("state")


def _find_cluster(finder: RoleFinder, cluster: str | None, estimators: Sequence[str]) -> None:
    """`cluster` is a column's name, "" for no clusters, or None for `user_id` if the file has it."""
    if cluster:
        finder.named("cluster", cluster, "id", "--cluster")
    elif cluster is None:
        has_users = finder.optional("user_id", key="cluster")
        if has_users and "cressie_read" in estimators:
            raise InputError(
                f"{finder.source} has the column {finder.roles.columns['cluster']!r}, which makes each user a cluster, "
                "and the cressie_read interval does not allow for that. If no user has two episodes, give --cluster ''."
            )


def _find_segment(finder: RoleFinder, segment: str) -> None:
    """A,B crosses two columns, unless one column has that very name."""
    names = [segment] if segment in finder.names else segment.split(",")
    for index, name in enumerate(names):
        finder.named(f"segment:{segment}:{index}", name, "label", "--segment")
