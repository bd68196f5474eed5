"""Checks the --feature columns. A value may be missing, but every batch must hold the same form of value."""

from collections.abc import Sequence

from ope_beam.checking.row_batch import RowBatch
from ope_beam.errors import InputError
from ope_beam.tally.facts import FactTopic
from ope_beam.tally.faults import FaultKind
from ope_beam.values import features


def check_features(batch: RowBatch, names: Sequence[str]) -> None:
    for name in names:
        key = f"feature:{name}"
        try:
            array = batch.read(key, features.feature, "numbers, text or lists of numbers")
        except features.UnequalVectors as error:
            shortest, longest = error.args
            raise InputError(
                f"{batch.source}: column {batch.roles.columns[key]!r} has a vector of {shortest} numbers and one of "
                f"{longest}. A --feature needs the same length in every row. Pad the shorter ones with nulls."
            ) from None
        batch.flag(key, features.has_infinity(array), FaultKind.INFINITE)
        if form := features.form_of(array):
            batch.note_fact(FactTopic.FEATURE_FORM, form, name)
        batch.checked[key] = array
