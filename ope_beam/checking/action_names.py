"""Notes how a policy and the log name their actions. Only the whole log can show whether they do so alike."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ope_beam.errors import InputError, listing
from ope_beam.policies.distributions import Distribution
from ope_beam.policies.policy import Policy, numbered
from ope_beam.policies.rules import ColumnPolicy
from ope_beam.tally import EXAMPLES, ActionNames
from ope_beam.values import spelling

_MOST_NOTED_ACTIONS = 20  # of a rule that does not list its actions, which may be millions


def action_names(
    name: str, policy: Policy, distribution: Distribution, logged_actions: pa.Array, source: str
) -> ActionNames | None:
    """Compares the policy's `distribution` for one batch with its distinct `logged_actions`. None if too many."""
    actions = distribution.actions
    logged = spelling.as_among(logged_actions, actions)
    if isinstance(policy, ColumnPolicy) and policy.actions is None:
        # Its actions are whatever its column holds, so it lacks none.
        if max(len(actions), len(logged)) > _MOST_NOTED_ACTIONS:
            return None
        chosen = actions.take(np.unique(distribution.contexts))
        return ActionNames(listed=chosen.to_pylist(), logged=logged.to_pylist(), unknown=[])

    is_known = pc.is_in(logged, actions)
    unknown = logged.filter(pc.invert(is_known)).sort()[:EXAMPLES].to_pylist()
    if unknown and policy.actions is None:
        raise InputError(
            f"{source} has the action {listing(unknown)}, but the policy {name!r} gives probabilities for "
            f"{_in_short(actions)}. List its actions, as the log names them, in its attribute `actions`."
        )
    return ActionNames(listed=actions.to_pylist(), logged=logged.filter(is_known).to_pylist(), unknown=unknown)


def _in_short(actions: pa.Array) -> str:
    if actions.equals(numbered(len(actions))):
        return f"actions 0 to {len(actions) - 1}"
    return f"the columns {listing(actions.to_pylist(), 10)}"
