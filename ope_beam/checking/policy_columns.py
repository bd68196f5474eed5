"""Finds the columns that belong to policies: probabilities, models' values, and the inputs of tables and code.

A policy is either `given`, as a table, a rule or code, or it is a column of the log, such as `target_prob_NAME`.
`fit` lists the models that are fitted, and whose columns are therefore not read.
"""

from collections.abc import Collection, Mapping

from ope_beam.checking.role_finder import RoleFinder
from ope_beam.checking.roles import Roles, policy_role
from ope_beam.config.models import BEHAVIOR
from ope_beam.errors import InputError
from ope_beam.policies.kernel import KernelPolicy
from ope_beam.policies.policy import Policy
from ope_beam.values.names import column_named, spaced
from ope_beam.values.roles import DEFAULT_POLICY, ROLES, PolicyRole, split_policy_role

_OTHER_FORM = {"target_prob": "target_logprob", "target_logprob": "target_prob"}  # of a target's probability


def find_behavior(finder: RoleFinder, given: Collection[str], fit: Collection[str]) -> None:
    """The logger's probability, or its logarithm. A behavior table can stand in for both."""
    if "behavior" in fit:
        return
    preferred = "behavior_logprob" if finder.mapping.get("behavior_logprob") else "behavior_prob"
    has_column = finder.optional(preferred) or finder.optional("behavior_logprob")
    if not has_column and BEHAVIOR not in given:
        finder.required(
            "behavior_prob",
            "For logarithms, map behavior_logprob. With neither, give --policy behavior=SOURCE or --fit behavior.",
        )


def find_targets(finder: RoleFinder, given: Collection[str], fit: Collection[str]) -> None:
    """The policies to evaluate, and each one's columns."""
    roles = finder.roles
    columns = {key: name for key, name in _columns_of_policies(finder).items() if key.role != "target_position"}
    probabilities = [key for key in columns if key.role in _OTHER_FORM]
    for role, policy in probabilities:
        if policy == BEHAVIOR or policy in given:
            raise InputError(
                f"{finder.source} has a column for the policy {policy!r}, and that name is taken. Give one of them "
                f"another name, or ignore the column with --column {policy_role(role, policy)}=."
            )
    roles.policies = sorted({*given, *(key.policy for key in probabilities)} - {BEHAVIOR})
    if not roles.policies:
        finder.required("target_prob", "Or give --policy NAME=SOURCE, or for target positions --position-bias.")

    for (role, policy), name in columns.items():
        if policy in roles.policies:
            if ROLES[role].fitted_by not in fit:
                finder.named(f"{role}:{policy}", name, ROLES[role].kind, "--column")
        elif policy == DEFAULT_POLICY or {PolicyRole("q", policy), PolicyRole("v", policy)} <= columns.keys():
            roles.unused.append(name)
    for policy in roles.policies:
        _require_partner(finder, policy, "q", partner="v")
        _require_partner(finder, policy, "v", partner="q")


def find_positions(finder: RoleFinder) -> None:
    """With --position-bias, the policies are those that have a column of target positions."""
    for (role, policy), name in _columns_of_policies(finder).items():
        if role == "target_position":
            finder.named(f"{role}:{policy}", name, "number", "--column")
            finder.roles.policies.append(policy)
    finder.roles.policies.sort()
    if BEHAVIOR in finder.roles.policies:
        raise InputError(f"In {finder.source}, the policy name {BEHAVIOR!r} stands for the logger. Choose another.")
    if not finder.roles.policies:
        finder.required("target_position", "--position-bias needs the place where the target would show each item.")


def find_lists(finder: RoleFinder, given: Mapping[str, Policy], fit: Collection[str]) -> None:
    """`q_values` and `candidates`, where a policy can use them. It follows `find_targets`."""
    is_q_of_a_policy = "q:values" in finder.roles.columns  # one that is named "values"
    if "q" not in fit and not is_q_of_a_policy:
        _find_q_values(finder, given)
    _find_candidates(finder, given)


def _find_q_values(finder: RoleFinder, given: Mapping[str, Policy]) -> None:
    if any(takes_q_values(finder.roles, name, policy) for name, policy in given.items()):
        finder.optional("q_values")
    elif "q_values" not in finder.mapping:
        column = column_named("q_values", finder.names, finder.source)
        if column:
            finder.roles.unused.append(column)


def _find_candidates(finder: RoleFinder, given: Mapping[str, Policy]) -> None:
    roles = finder.roles
    if "q_values" in roles.columns or any(policy.needs_candidates for policy in given.values()):
        finder.optional("candidates")
    elif any(policy.may_use_candidates for policy in given.values()) and finder.optional("candidates"):
        column = roles.columns["candidates"]
        has_no_other_role = list(roles.columns.values()).count(column) == 1
        if has_no_other_role:
            roles.kinds[column] = "any"  # it may be no list at all, and only an input of the code


def takes_q_values(roles: Roles, name: str, policy: Policy) -> bool:
    """A target's own q and v come first."""
    return name != BEHAVIOR and f"q:{name}" not in roles.columns and not isinstance(policy, KernelPolicy)


def find_policy_inputs(finder: RoleFinder, given: Mapping[str, Policy]) -> None:
    """The columns that tables and code read. An input that the file lacks may be a role that --column maps."""
    for policy_name, policy in given.items():
        inputs = finder.names if policy.columns is None else policy.columns
        for input_name in inputs:
            column = input_name
            if column_named(input_name, finder.names, finder.source) is None:
                column = finder.mapping.get(input_name) or input_name
            finder.named(f"input:{input_name}", column, policy.input_kind, f"the policy {policy_name!r}")


def _columns_of_policies(finder: RoleFinder) -> dict[PolicyRole, str]:
    """By their own names, and then by --column. A later probability hides the other form of the same policy's."""
    by_own_name = [(spaced(name), name) for name in finder.unmapped_names]
    columns: dict[PolicyRole, str] = {}
    for spelled_role, name in [*by_own_name, *finder.mapping.items()]:
        key = split_policy_role(spelled_role)
        if key is None:
            continue
        if name and key.role in _OTHER_FORM:
            columns.pop(PolicyRole(_OTHER_FORM[key.role], key.policy), None)
        columns[key] = name
    return {key: name for key, name in columns.items() if name}  # an empty name ignores the role


def _require_partner(finder: RoleFinder, policy: str, role: str, partner: str) -> None:
    keys = finder.roles.columns
    if f"{role}:{policy}" in keys and f"{partner}:{policy}" not in keys:
        present = policy_role(role, policy)
        absent = policy_role(partner, policy)
        remedy = f"Map it with --column {absent}=NAME, or ignore {present} with --column {present}=."
        raise finder.missing(f"{absent!r} to go with {present!r}", remedy)
