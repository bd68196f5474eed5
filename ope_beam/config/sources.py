"""The types of the settings that may hold a Python object in place of a file's name or a rule."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol


class HasColumns(Protocol):
    """An Arrow table, or a pandas or Polars frame."""

    @property
    def columns(self) -> object: ...


class HasPredictProba(Protocol):
    """A classifier in the manner of scikit-learn."""

    def predict_proba(self, features: Any, /) -> object: ...


class HasFitAndPredict(Protocol):
    """A regressor in the manner of scikit-learn."""

    def fit(self, features: Any, targets: Any, /) -> object: ...

    def predict(self, features: Any, /) -> object: ...


# A path, a table, a dict of columns, or a list of rows.
type TableSource = str | os.PathLike[str] | HasColumns | Mapping[str, object] | Sequence[object]
# Text may also be a rule, or module:name. A function gets an Arrow table. The tuple is ("epsilon", E, source).
type PolicySource = TableSource | Callable[[Any], object] | HasPredictProba | tuple[Literal["epsilon"], float, object]
# 'smooth', 'boosting', module:name, a regressor, or a function that makes one.
type RegressorSource = str | HasFitAndPredict | Callable[[], HasFitAndPredict]
