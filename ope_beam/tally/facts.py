"""Facts: what all batches of a log, and all runs that are merged, must agree on."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

from ope_beam.errors import InputError


class FactTopic(StrEnum):
    """Runs store these names in lower case, so none may be renamed."""

    COLUMNS = auto()  # the value is the sorted names of the checked columns, with "policy:NAME" for each policy
    ID_TYPE = auto()
    CLUSTER_TYPE = auto()
    CLUSTER_SPELLING = auto()  # only noted where some id was respelled, as 7.0 is to 7
    JOIN_ID_TYPE = auto()
    SESSION_IDS = auto()  # the value is the roles that give the sessions' id and their cluster
    POLICY = auto()  # the subject is a policy, and the value the outline of its fingerprint
    POLICY_DETAILS = auto()  # likewise, for the rest of the fingerprint
    ACTION_CATEGORIES = auto()
    FEATURE_FORM = auto()  # the subject is a feature, and the value says whether it holds numbers, text or vectors
    LIST_LENGTH = auto()  # with --fit and without candidates: the number of actions in every row, or "several"
    SPELLING = auto()  # the subject is a number that --where names and its column, and the value how a file spells it


# The numbered fields are those of the fact's subject.
_WORDING = {
    FactTopic.COLUMNS: "columns",
    FactTopic.ID_TYPE: "type of ids",
    FactTopic.CLUSTER_TYPE: "type of clusters",
    FactTopic.CLUSTER_SPELLING: "spelling of clusters",
    FactTopic.JOIN_ID_TYPE: "type of the id to join on",
    FactTopic.SESSION_IDS: "columns for the id and the cluster of sessions",
    FactTopic.POLICY: "policy {0}",
    FactTopic.POLICY_DETAILS: "policy {0} (in the values, columns or code that it uses)",
    FactTopic.ACTION_CATEGORIES: "action categories",
    FactTopic.FEATURE_FORM: "feature {0!r}",
    FactTopic.LIST_LENGTH: "number of actions per row",
    FactTopic.SPELLING: "spelling of {0} in column {1!r}",
}
_REMEDIES = {
    FactTopic.LIST_LENGTH: "For --fit on lists whose lengths vary, add a column candidates with each row's actions.",
    FactTopic.FEATURE_FORM: (
        "Give it one form in all rows. Text counts as numbers where every value is one, so start the names of "
        "categories with a letter."
    ),
}
# Checked columns that come from a column of the log which is used without being asked for.
_UNASKED_COLUMNS = {"cluster": "user_id", "may_repeat": "event_id"}


@dataclass(frozen=True)
class Fact:
    topic: FactTopic
    value: str | tuple[str, ...]
    source: str  # a file or run that has this value
    subject: tuple[str, ...] = ()  # tells apart the facts of one topic


def merged_facts(facts: Iterable[Fact]) -> list[Fact]:
    """One fact for each topic and subject, sorted. Raises `InputError` if two of them differ in their value."""
    kept: dict[tuple[FactTopic, tuple[str, ...]], Fact] = {}
    for fact in facts:
        key = (fact.topic, fact.subject)
        earlier = kept.setdefault(key, fact)
        if fact.value != earlier.value:
            raise InputError(_disagreement(earlier, fact))
        if fact.source < earlier.source:  # so that the order of merging leaves no trace
            kept[key] = fact
    return [kept[key] for key in sorted(kept)]


def _disagreement(first: Fact, second: Fact) -> str:
    if first.topic is FactTopic.COLUMNS:
        for checked_name, role in _UNASKED_COLUMNS.items():
            for having, lacking in ((first, second), (second, first)):
                if checked_name in having.value and checked_name not in lacking.value:
                    return (
                        f"{having.source} has the column {role}, and {lacking.source} lacks it. Add it there, or "
                        f"ignore it with --column {role}=."
                    )
    topic = _WORDING[first.topic].format(*first.subject)
    remedy = _REMEDIES.get(first.topic, "Make them the same, or evaluate them apart.")
    return (
        f"The inputs differ in their {topic}: {first.source} has {_shown(first)}, but {second.source} has "
        f"{_shown(second)}. {remedy}"
    )


def _shown(fact: Fact) -> str:
    return fact.value if isinstance(fact.value, str) else ", ".join(fact.value)
