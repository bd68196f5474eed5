"""Refuses lists where a row must have one value, with advice that depends on what the lists seem to be.

They may be an episode's steps, or the probabilities of all actions. Lists of log-probabilities that are neither are
those of a text's tokens, and pass.
"""

import shlex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.checking.roles import Roles, policy_role, role_in, subject_in
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError
from ope_beam.values import columns, nesting
from ope_beam.values.roles import DEFAULT_POLICY, OF_ACTIONS

_SAMPLED_ROWS = 100
_ROUNDING = 0.06  # of a total, from logarithms with one decimal
_PROBABILITY_ROLES = ("behavior_prob", "target_prob")
_LOG_PROBABILITY_ROLES = ("behavior_logprob", "target_logprob")


def require_single_values(table: pa.Table, roles: Roles, source: str, *, bandit: bool, episode_rows: bool) -> None:
    def holds_lists(key: str) -> bool:
        return nesting.is_list(table[roles.columns[key]].type)

    action_keys = [key for key in roles.columns if role_in(key) in OF_ACTIONS]
    list_keys = [key for key in action_keys if holds_lists(key)]
    if not list_keys:
        return
    distribution_keys = [key for key in list_keys if _sums_to_one(table[roles.columns[key]], role_in(key))]
    if not distribution_keys and all(role_in(key) in _LOG_PROBABILITY_ROLES for key in list_keys):
        return
    rewards_are_lists = any(role_in(key) == "reward" for key in list_keys)
    only_rewards_are_single = all(role_in(key) == "reward" for key in action_keys if key not in list_keys)
    has_single_step = "step" in roles.columns and not holds_lists("step")
    could_be_steps = only_rewards_are_single and not has_single_step and not episode_rows

    blamed = next((key for key in list_keys if role_in(key) not in _LOG_PROBABILITY_ROLES), list_keys[0])
    if could_be_steps and (rewards_are_lists or not distribution_keys):
        flag = "--episode-rows in place of --bandit" if bandit else "--episode-rows"
        remedy = f"If each row is an episode, give {flag}."
    elif distribution_keys:
        blamed = distribution_keys[0]
        remedy = _remedy_for_distributions(blamed, roles.columns[blamed])
    else:
        remedy = "Store one value per step: that of the logged action."
    raise InputError(f"{source}: column {roles.columns[blamed]!r} holds lists. {remedy}")


def _remedy_for_distributions(key: str, column: str) -> str:
    role = role_in(key)
    name = subject_in(key) or BEHAVIOR
    rule = "probs" if role in _PROBABILITY_ROLES else "softmax"  # which undoes the logarithm
    policy = shlex.quote(f"{name}={rule}:{column}")
    ignored = shlex.quote(f"{policy_role(role, subject_in(key) or DEFAULT_POLICY)}=")
    return (
        "They seem to be the probabilities of all actions. Store only the logged action's, or give "
        f"--policy {policy} and --column {ignored}."
    )


def _sums_to_one(column: columns.Column, role: str) -> bool:
    """Whether each of the first lists is a distribution."""
    if role not in (*_PROBABILITY_ROLES, *_LOG_PROBABILITY_ROLES):
        return False
    sample = columns.flat(column[:_SAMPLED_ROWS])
    values = pc.list_flatten(sample)
    if not columns.holds_numbers(values):
        return False
    probabilities = columns.numbers(values)
    if role in _LOG_PROBABILITY_ROLES:
        if nesting.lengths(sample).max() == 1:  # a single token may well be certain
            return False
        probabilities = np.exp(np.minimum(probabilities, 0))
    totals = np.bincount(pc.list_parent_indices(sample).to_numpy(), probabilities)
    return len(totals) > 0 and bool(np.all(np.abs(totals - 1) <= _ROUNDING))
