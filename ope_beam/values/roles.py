"""The roles that a log's columns can play. A column plays the role of its name, unless --column maps another."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ope_beam.values.columns import Kind


@dataclass(frozen=True)
class Role:
    kind: Kind  # how its column is read
    description: str
    per_policy: bool = False  # it also comes as ROLE_NAME, for the policy NAME
    of_action: bool = False  # it has one value per action taken, and none for the state after the last
    optional: bool = False  # a run can do without it, so a refusal offers to ignore it
    fitted_by: str | None = None  # the --fit model that takes its place


ROLES = {
    "episode_id": Role("id", "Integer, string or bytes. Required unless --bandit is given."),
    "step": Role("number", "0, 1, 2, ... Required unless --bandit or --time is given."),
    "reward": Role(
        "number", "What followed this row's action. --reward names other or further columns.", of_action=True
    ),
    "behavior_prob": Role("number", "The logging policy's probability of the logged action.", of_action=True),
    "behavior_logprob": Role(
        "number", "Its natural logarithm, in place of behavior_prob. A list is summed.", of_action=True
    ),
    "target_prob": Role(
        "number", "The target policy's probability of the logged action.", per_policy=True, of_action=True
    ),
    "target_logprob": Role(
        "number", "Its natural logarithm, in place of target_prob. A list is summed.", per_policy=True, of_action=True
    ),
    "target_position": Role(
        "number",
        "With --position-bias: where the target would show this row's item, counted as step is; null if it would not.",
        per_policy=True,
        of_action=True,
    ),
    "q": Role(
        "number",
        "A model's value of the state and the logged action, for the first metric.",
        per_policy=True,
        of_action=True,
        optional=True,
        fitted_by="q",
    ),
    "v": Role(
        "number",
        "The mean of q over the target's actions in this state.",
        per_policy=True,
        optional=True,
        fitted_by="q",
    ),
    "u": Role(
        "number",
        "The marginal ratio of the state and the logged action.",
        per_policy=True,
        of_action=True,
        optional=True,
        fitted_by="ratio",
    ),
    "candidates": Role(
        "label",
        "A list: the actions on offer in this row. Without it, a list of k scores is for the actions 0 to k - 1.",
        optional=True,
    ),
    "q_values": Role(
        "number",
        "A list beside candidates: a model's q for each. It gives q and v for every policy, for the first metric.",
        optional=True,
        fitted_by="q",
    ),
    "sample_weight": Role(
        "number", "1 over the chance that the episode was kept in the log. The first step's counts.", optional=True
    ),
    "done": Role("flag", "True on the step at which the episode ended.", optional=True),
    "truncated": Role(
        "flag", "True on the last row of an episode that was cut off, and would have gone on.", optional=True
    ),
    "state": Role("label", "For tabular models and state values."),
    "action": Role("label", "The logged action, for policies given as tables or code.", of_action=True),
    "user_id": Role("id", "Episodes of one user are a cluster. --cluster stands in for it.", optional=True),
    "event_id": Role(
        "id", "With --bandit, repeated rows that share it are dropped. --event-id stands in for it.", optional=True
    ),
    "timestamp": Role("time", "When the step happened, for --starts-in and --reward-delay. --time stands in for it."),
}
PER_POLICY = tuple(name for name, role in ROLES.items() if role.per_policy)
OF_ACTIONS = frozenset(name for name, role in ROLES.items() if role.of_action) | {"logger"}  # which --logger names
# RLlib's name for `episode_id`. Unless it is used, a row with several episodes passes for one.
RLLIB_EPISODE_ID = "eps_id"
DEFAULT_POLICY = "target"  # the policy of a column such as `target_prob`, whose name gives none
_ROLE_AND_POLICY = re.compile(f"(?P<role>{'|'.join(PER_POLICY)})(?:_(?P<policy>.+))?", re.IGNORECASE | re.DOTALL)


class PolicyRole(NamedTuple):
    role: str  # one of `PER_POLICY`
    policy: str


def split_policy_role(name: str) -> PolicyRole | None:
    """Gives ("q", "new") for "q_new", ("q", "target") for "q", and None for a name that is no role of a policy."""
    match = _ROLE_AND_POLICY.fullmatch(name)
    if not match:
        return None
    return PolicyRole(match["role"].lower(), match["policy"] or DEFAULT_POLICY)
