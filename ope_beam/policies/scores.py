"""Policies given by a list column of the log, with a number for each of the row's candidates.

softmax:COLUMN[:TEMPERATURE]    in proportion to exp(score / temperature)
greedy:COLUMN                   the highest score
probs:COLUMN                    the numbers are the probabilities
"""

import math

import pyarrow as pa

from ope_beam.errors import InputError
from ope_beam.policies.candidates import Candidates
from ope_beam.policies.distributions import Distribution
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.listed import Listed
from ope_beam.policies.policy import Policy, from_fixed_lists
from ope_beam.values import columns
from ope_beam.values.lists import LIST_OF_NUMBERS, numbers_of

KINDS = ("softmax", "greedy", "probs")


class ScorePolicy(Policy):
    input_kind = "number"
    needs_candidates = True

    def __init__(self, kind: str, arguments: str) -> None:
        """`arguments` are what follows the rule's first colon."""
        self.kind = kind
        self.rule = f"{kind}:{arguments}"
        if kind == "softmax":
            column, self.temperature = self._column_and_temperature(arguments)
            self.fingerprint = Fingerprint(f"{kind}:{column}:{self.temperature}")
        else:
            column = arguments
            self.fingerprint = Fingerprint(self.rule)
        self.columns: list[str] = [column]

    def listed(self, batch: pa.Table, source: str, candidates: Candidates | None) -> Listed:
        (name,) = self.columns
        remedy = f"{self.rule} needs a number for each candidate of a step. CSV files cannot hold lists."
        lists, numbers = columns.read(batch[name], numbers_of, name, source, remedy, LIST_OF_NUMBERS)
        if self.kind == "softmax":
            return Listed.softmax(lists, numbers, self.temperature)
        if self.kind == "greedy":
            return Listed.greedy(lists, numbers)
        return Listed.as_given(lists, numbers)

    def choose(self, batch: pa.Table, source: str) -> Distribution:
        raise InputError(f"{self.rule} has no list of actions besides each row's candidates.")

    def unpacked(self, column: columns.Column) -> Distribution:
        return from_fixed_lists(columns.flat(column))

    def _column_and_temperature(self, arguments: str) -> tuple[str, float]:
        column, colon, text = arguments.rpartition(":")
        if not colon:
            return arguments, 1.0
        try:
            temperature = float(text)
        except ValueError:
            temperature = math.nan
        if not column or not 0 < temperature < math.inf:
            raise InputError(
                f"Cannot read {self.rule!r}. Write softmax:COLUMN:TEMPERATURE, with a temperature above 0. "
                "For the highest score alone, write greedy:COLUMN."
            )
        return column, temperature
