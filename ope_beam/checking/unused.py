"""Finds what the user pointed at, but no setting uses. Each is a warning, so that nothing is dropped in silence."""

from collections.abc import Iterator, Mapping

from ope_beam.checking.role_finder import RoleFinder
from ope_beam.checking.roles import role_in, subject_in
from ope_beam.config.models import ModelOptions
from ope_beam.policies.policy import Policy
from ope_beam.values.names import plain_name


def note_unused(finder: RoleFinder, models: ModelOptions, policies: Mapping[str, Policy]) -> None:
    """Once every role has its column."""
    roles = finder.roles
    read = {name for policy in policies.values() for name in policy.columns or ()}
    # Code that names no columns is given all of them, which says nothing about their roles.
    in_use = {
        plain_name(column)
        for key, column in roles.columns.items()
        if role_in(key) != "input" or subject_in(key) in read
    }
    mapped = {plain_name(name) for name in finder.mapping.values()}
    roles.unused = [name for name in roles.unused if plain_name(name) not in in_use | mapped]
    for name in roles.unused:  # they are read, so that the checks see them too
        roles.kinds.setdefault(name, "any")
    roles.unused_mappings = [
        f"{role}={name}" for role, name in finder.mapping.items() if name and plain_name(name) not in in_use
    ]
    roles.unused_features = list(_unused_features(models, policies))


def _unused_features(models: ModelOptions, policies: Mapping[str, Policy]) -> Iterator[str]:
    if models.fit:
        return
    for name in models.features:
        if not any(policy.columns is None or name in policy.columns for policy in policies.values()):
            yield name
