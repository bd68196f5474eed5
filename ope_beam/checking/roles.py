"""`Roles`: which column of one file plays which role. `values/roles.py` lists the roles.

Each is held under a key: the role's name, or "ROLE:SUBJECT" where there can be several, as in "reward:clicks".
"""

from dataclasses import dataclass, field

from ope_beam.values.columns import Kind
from ope_beam.values.roles import DEFAULT_POLICY, PER_POLICY, ROLES

_ROLE_OF_KEY = {"cluster": "user_id", "time": "timestamp"}  # the keys that are not named after their role


@dataclass
class Roles:
    """The roles in one file."""

    columns: dict[str, str] = field(default_factory=dict)  # by key: the column that plays the role
    kinds: dict[str, Kind] = field(default_factory=dict)  # by column: how to read it
    flags: dict[str, str] = field(default_factory=dict)  # by key: the flag that names its column, if not --column
    policies: list[str] = field(default_factory=list)  # all that are evaluated
    unused: list[str] = field(default_factory=list)  # q, v or u columns that belong to no policy
    unused_mappings: list[str] = field(default_factory=list)  # ROLE=NAME, where no setting needs the role
    unused_features: list[str] = field(default_factory=list)
    may_repeat: bool = False  # under --bandit: the key "episode_id" is an event id, and rows that share it are repeats

    def remedy(self, key: str) -> str:
        """What to do about a column that holds the wrong kind of value."""
        if key in self.flags:
            return f"Mend it, or name another column in {self.flags[key]}."
        name = _ROLE_OF_KEY.get(key, role_in(key))
        if name == "episode_id" and self.may_repeat:
            name = "event_id"
        spelled = policy_role(name, subject_in(key)) if name in PER_POLICY else name
        if name in ROLES and ROLES[name].optional:
            return f"Mend it, map another with --column {spelled}=NAME, or ignore it with --column {spelled}=."
        return f"Mend it, or map another column with --column {spelled}=NAME."


def role_in(key: str) -> str:
    """Gives "q" for "q:new_policy"."""
    return key.partition(":")[0]


def subject_in(key: str) -> str:
    """Gives "new_policy" for "q:new_policy", and "" for "step"."""
    return key.partition(":")[2]


def policy_role(role: str, policy: str) -> str:
    """One policy's role as --column spells it: "q_new_policy", or "q" for the default policy."""
    return role if policy == DEFAULT_POLICY else f"{role}_{policy}"
