"""Turns what `--policy` or `Config.policies` gives, a policy's *source*, into a `Policy`.

A source is one of:

    a rule        uniform:3, column:best, kernel:dose:0.5, or epsilon:0.1:SOURCE; also ("epsilon", 0.1, SOURCE)
    scores        softmax:scores:0.5, greedy:scores or probs:chances, which name a list column of the log
    code          a function or a classifier, or a reference to one: my_module:my_function
    a table       a file's path, or a table in memory
"""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ope_beam import storage
from ope_beam.config.models import BEHAVIOR, POLICY_SOURCES, is_blank
from ope_beam.errors import InputError
from ope_beam.io.conversion import as_table
from ope_beam.io.small_table import read_table
from ope_beam.policies import scores
from ope_beam.policies.categories import Categories
from ope_beam.policies.code import CodePolicy
from ope_beam.policies.densities import DensityPolicy
from ope_beam.policies.fingerprints import Fingerprint
from ope_beam.policies.kernel import KernelPolicy
from ope_beam.policies.policy import Policy
from ope_beam.policies.references import imported
from ope_beam.policies.rules import ColumnPolicy, ExploringPolicy, UniformPolicy, listed_actions
from ope_beam.policies.table import TablePolicy, action_column
from ope_beam.values.names import column_named

_USAGE_OF_RULE = {
    "uniform": "uniform:ACTIONS, as in uniform:3",
    "column": "column:COLUMN",
    "epsilon": "epsilon:E:SOURCE, as in epsilon:0.1:column:best:3",
    "kernel": "kernel:COLUMN:BANDWIDTH",
    "softmax": "softmax:COLUMN or softmax:COLUMN:TEMPERATURE",
    "greedy": "greedy:COLUMN",
    "probs": "probs:COLUMN",
}
_REFERENCE = re.compile(r"[\w.]+:[\w.]+")


class PolicySettings(Protocol):
    """The part of `Config` that loading policies depends on."""

    @property
    def policies(self) -> Mapping[str, object]: ...
    @property
    def behavior_table(self) -> object: ...
    @property
    def action_categories(self) -> object: ...
    @property
    def columns(self) -> Mapping[str, str]: ...
    @property
    def features(self) -> Sequence[str]: ...
    @property
    def fit(self) -> Sequence[str]: ...
    @property
    def densities(self) -> bool: ...
    @property
    def encoding(self) -> str: ...


def load_policies(settings: PolicySettings, tables: Mapping[str, pa.Table]) -> dict[str, Policy]:
    """By name. The logging policy's table, if there is one, is among them as `BEHAVIOR`.

    `tables` has those that were already read, by their path in `settings`.
    """
    sources = dict(settings.policies)
    if settings.behavior_table is not None:
        sources[BEHAVIOR] = settings.behavior_table
    policies = {name: _load(source, f"the policy {name!r}", settings, tables) for name, source in sources.items()}
    if settings.action_categories is not None:
        policies[BEHAVIOR].categories = _load_categories(settings, tables)
    return policies


def list_table_paths(settings: PolicySettings) -> list[str]:
    """The files that the settings name as tables: those of policies, and the actions' categories."""
    sources = [*settings.policies.values(), settings.behavior_table, settings.action_categories]
    return list(dict.fromkeys(filter(None, map(_get_table_path, sources))))


def read_source_table(path: str, settings: PolicySettings) -> pa.Table:
    """`path` is one of `list_table_paths`."""
    required = [] if path == _get_table_path(settings.action_categories) else ["prob"]
    return read_table(path, {"prob": "number"}, required, settings.encoding)


def code_fingerprints(settings: PolicySettings) -> dict[str, Fingerprint]:
    """Of the policies given as code. They are taken on the driver, since workers get a function without its source."""
    fingerprints = {}
    for name, source in settings.policies.items():
        if _is_code(source):
            with contextlib.suppress(InputError):  # a module that only the workers have is left to them
                fingerprints[name] = _load(source, name, settings, {}).fingerprint
    return fingerprints


def _load(source: object, name: str, settings: PolicySettings, tables: Mapping[str, pa.Table]) -> Policy:
    """`name` is for messages."""
    exploration = _exploration(source)
    if exploration:
        return ExploringPolicy(_load(exploration.inner, name, settings, tables), exploration.epsilon, name)
    if isinstance(source, str) and _is_rule(source):
        return _load_rule(source, name, settings)
    module_folder = None
    if isinstance(source, str) and _is_reference(source):
        module_folder = os.getcwd()
        source = imported(source)
    if settings.densities and callable(source):
        return DensityPolicy(source, name, module_folder)
    if _is_model(source):
        return CodePolicy(source, name, list(settings.features), module_folder)
    try:
        table, origin = _table(source, name, settings, tables)
    except InputError as error:
        if isinstance(source, str):
            raise
        raise InputError(f"For {name}, give {POLICY_SOURCES}. {error}") from None
    return TablePolicy(table, _logged_action_column(settings), origin)


def _load_rule(rule: str, name: str, settings: PolicySettings) -> Policy:
    kind, _, arguments = rule.partition(":")
    if not arguments or kind == "epsilon":  # a whole epsilon rule does not come here
        raise InputError(f"For {name}, {rule!r} is incomplete. Write {_USAGE_OF_RULE[kind]}.")
    if kind == "uniform":
        return UniformPolicy(arguments)
    if kind in scores.KINDS:
        return scores.ScorePolicy(kind, arguments)
    if kind == "column":
        column, _, actions = arguments.partition(":")
        return ColumnPolicy(column, listed_actions(actions) if actions else None)
    policy = KernelPolicy(rule)
    if not settings.densities or settings.fit or settings.behavior_table is not None:
        raise InputError("A kernel policy needs --densities, and works with neither --fit nor --behavior-table.")
    return policy


def _load_categories(settings: PolicySettings, tables: Mapping[str, pa.Table]) -> Categories:
    table, origin = _table(settings.action_categories, "--action-categories", settings, tables)
    action = action_column(table.column_names, _logged_action_column(settings), origin)
    prob = column_named("prob", table.column_names, origin)
    return Categories(table, action, prob, origin)


def _table(source: object, name: str, settings: PolicySettings, tables: Mapping[str, pa.Table]) -> tuple[pa.Table, str]:
    """The table, and what messages call it: its path, or else `name`."""
    if isinstance(source, str):
        return (tables[source] if source in tables else read_source_table(source, settings)), source
    return as_table(source), name


def _logged_action_column(settings: PolicySettings) -> str:
    return settings.columns.get("action", "action")


class _Exploration(NamedTuple):
    epsilon: Any  # not yet checked
    inner: object


def _exploration(source: object) -> _Exploration | None:
    """None unless the source is a whole epsilon rule. `Config` has turned a tuple into a list."""
    parts = source.split(":", 2) if isinstance(source, str) else source
    if not isinstance(parts, list) or len(parts) != 3:
        return None
    kind, epsilon, inner = parts
    if kind != "epsilon" or is_blank(inner):
        return None
    return _Exploration(epsilon, inner)


def _is_code(source: object) -> bool:
    exploration = _exploration(source)
    if exploration:
        return _is_code(exploration.inner)
    if isinstance(source, str):
        return _is_reference(source)
    return _is_model(source)


def _is_model(source: object) -> bool:
    return callable(source) or hasattr(source, "predict_proba")


def _is_rule(text: str) -> bool:
    kind, colon, _ = text.partition(":")
    if kind in scores.KINDS and _REFERENCE.fullmatch(text) and _names_model(text):
        return False  # a function in the user's greedy.py
    return bool(colon) and kind in _USAGE_OF_RULE


def _names_model(reference: str) -> bool:
    try:
        return _is_model(imported(reference))
    except InputError:
        return False


def _is_reference(text: str) -> bool:
    return not _is_rule(text) and bool(_REFERENCE.fullmatch(text)) and not storage.exists(text)


def _get_table_path(source: object) -> str | None:
    """The file that a policy's source names, if it is a table."""
    exploration = _exploration(source)
    if exploration:
        return _get_table_path(exploration.inner)
    is_path = isinstance(source, str) and not _is_rule(source) and not _is_reference(source)
    return str(source) if is_path else None
