"""A policy's fingerprint, which tells a changed policy from the one that an earlier run had under the same name."""

import functools
import inspect
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from ope_beam.policies.contents import ContentDigester, has_own_version, package_of
from ope_beam.policies.digests import digest_of


class Fingerprint(NamedTuple):
    """Merged runs must agree in each part that both have. Runs of format version 1 have only the first."""

    outline: str  # a table's content, a rule's text, a function's source or an object's data
    details: str | None = None  # all else that decides its probabilities


def fingerprint_of(model: Any) -> Fingerprint:
    """For a policy given as code. A `version` attribute stands for everything."""
    if has_own_version(model):
        return Fingerprint(digest_of(model))
    is_classifier = hasattr(model, "predict_proba")  # its package is a library, not the user's
    package = None if is_classifier else package_of(_without_partials(model))
    details = ContentDigester(package).of(model)
    if _binds_values(model):
        # `digest_of` is blind to bound values. A stored run that has only such an outline must not match this one.
        return Fingerprint(outline=details, details=details)
    return Fingerprint(digest_of(model), details)


def _binds_values(model: Any) -> bool:
    """Whether it is a closure, a partial or a method."""
    if isinstance(model, FunctionType):
        return bool(getattr(inspect.unwrap(model), "__closure__", None))
    return isinstance(model, functools.partial | MethodType)


def _without_partials(model: Any) -> Any:
    while isinstance(model, functools.partial):
        model = model.func
    return model
