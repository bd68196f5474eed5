"""Reads the tally of a run of format version 1, which kept everything under topics in words.

Its keys are `counts`; `faults`, the episodes by reason; `examples` and `seen`, lists of text by topic; and `facts`, a
value and a source by topic.
"""

import re
from typing import Any

from ope_beam.tally import ActionNames, FaultCount, Tally
from ope_beam.tally.facts import Fact, FactTopic, merged_facts
from ope_beam.tally.faults import Fault, FaultKind

_COLUMN_KINDS = (
    "action|category_log_ratio|choice|cluster|done|episode_id|feature|logger|matches|policy|q|reward|row|segment|"
    "state|step|time|u|v"
)
# Columns were joined by commas. A policy's or metric's own name may have one too, but no kind of column follows that.
_BETWEEN_COLUMNS = re.compile(rf", (?=(?:{_COLUMN_KINDS})(?::|, |$))")


def tally_of_version_1(stored: dict[str, Any]) -> Tally:
    examples = stored["examples"]
    facts = merged_facts(_fact(topic, value, source) for topic, (value, source) in stored["facts"].items())
    return Tally(
        counts=stored["counts"],
        invalid=[
            FaultCount(Fault(FaultKind.UNCLASSIFIED, words=reason), episodes, examples[reason])
            for reason, episodes in stored["faults"].items()
        ],
        facts=facts,
        actions=_actions(stored["seen"], examples),
        smoothed_policies=[fact.subject[0] for fact in facts if _is_of_a_kernel(fact)],
        unused_columns=stored["seen"].get("unused columns", []),
        unmatched_outcomes=examples.get("unmatched outcomes", []),
    )


def _fact(topic: str, value: str, source: str) -> Fact:
    if topic == "columns":
        return Fact(FactTopic.COLUMNS, tuple(_BETWEEN_COLUMNS.split(value)), source)
    if topic == "action categories":
        return Fact(FactTopic.ACTION_CATEGORIES, value, source)
    return Fact(FactTopic.POLICY, value, source, subject=(topic.removeprefix("policy "),))


def _is_of_a_kernel(fact: Fact) -> bool:
    """A rule's fingerprint is its text."""
    return fact.topic is FactTopic.POLICY and str(fact.value).startswith("kernel:")


def _actions(seen: dict[str, list[str]], examples: dict[str, list[str]]) -> dict[str, ActionNames]:
    policies = [topic.removeprefix("actions of ") for topic in seen if topic.startswith("actions of ")]
    return {
        policy: ActionNames(
            listed=seen[f"actions of {policy}"],
            logged=seen[f"actions logged of {policy}"],
            unknown=examples[f"actions unknown to {policy}"],
        )
        for policy in policies
    }
