"""Calls into scikit-learn, which is an optional extra."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from ope_beam.arrays import Array, Floats
from ope_beam.cores import in_parallel
from ope_beam.errors import InputError
from ope_beam.models.settings import FitSettings


def scikit_learn(module: str) -> Any:
    try:
        return import_module(f"sklearn.{module}")
    except ImportError:
        raise InputError("This model needs scikit-learn. Install ope-beam with its sklearn extra.") from None


def on_this_thread() -> AbstractContextManager[Any]:
    """Beside the workers' threads, those of OpenMP made a small fit ten times as slow."""
    scikit_learn("base")  # it brings threadpoolctl, and the library to limit
    return import_module("threadpoolctl").threadpool_limits(1, user_api="openmp")


def fitted_by_fold(fit: Callable[[int], Any], settings: FitSettings) -> list[Any]:
    def alone(fold: int) -> Any:
        with on_this_thread():
            return fit(fold)

    return list(in_parallel(alone, range(settings.folds), settings.threads))


def fitted(model: Any, inputs: Floats, targets: Array, weights: Floats | None) -> Any:
    """A fitted copy of a scikit-learn model. In a pipeline, the weights go to the last step."""
    copy = scikit_learn("base").clone(model)
    if weights is None:
        return copy.fit(inputs, targets)
    name, last = copy.steps[-1] if hasattr(copy, "steps") else ("", copy)
    if not scikit_learn("utils.validation").has_fit_parameter(last, "sample_weight"):
        raise InputError(f"The log has sample weights, which the --q-model {last!r} cannot take. Choose another.")
    return copy.fit(inputs, targets, **{f"{name}__sample_weight" if name else "sample_weight": weights})
