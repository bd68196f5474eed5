"""`Config`: every setting of an evaluation.

The settings are declared in groups, one to a module. `Config` inherits from all the groups, so a function that needs
only one can name that as its type, and still be given the `Config`.
"""

import dataclasses
import os
from collections.abc import Container, Mapping
from typing import Any, Self

import msgspec

from ope_beam.config.estimates import EstimateOptions
from ope_beam.config.execution import ExecutionOptions
from ope_beam.config.formats import FormatOptions
from ope_beam.config.log import LogOptions
from ope_beam.config.models import ModelOptions
from ope_beam.config.options import checked_type, flag_of, require, usage_of
from ope_beam.config.selection import SelectionOptions, split_condition
from ope_beam.errors import WORDING, InputError, suggestion
from ope_beam.setting_names import SettingKey

GROUPS = (LogOptions, FormatOptions, SelectionOptions, ModelOptions, EstimateOptions, ExecutionOptions)
_NEED_PROBABILITIES = ("policies", "fit", "state_values", "clip", "switch", "shrink", "loggers", "risk", "densities")
_NEED_ENDS = (
    *("bandit", "horizon", "position_bias", "risk", "state_values", "return_range"),
    *("clip", "switch", "shrink", "loggers"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(LogOptions, FormatOptions, SelectionOptions, ModelOptions, EstimateOptions, ExecutionOptions):
    """The settings of an evaluation. Each is optional, and is given by keyword.

    There is one for each flag of `ope-beam evaluate`, and a YAML file has the same keys: see `from_file`.
    A `Config` cannot be changed; `dataclasses.replace` makes one that differs.

    Example:
        >>> import ope_beam
        >>> config = ope_beam.Config(discount=0.95, rewards=["revenue", "refunds:min"], policies={"new": "uniform:3"})
        >>> config.metrics
        ['revenue', 'refunds']
        >>> config.confidence
        0.95

    Raises:
        InputError: If a value is out of range, or if two settings do not go together.
    """

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Self:
        """Reads the settings from a YAML file, as `--config` does.

        Args:
            path: A local file, or a URL on one of Beam's file systems.
            overrides: Settings that replace the file's. A mapping, such as `columns`, is added to the file's.

        Returns:
            The checked settings.

        Example:
            >>> import pathlib, tempfile, ope_beam
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     path = pathlib.Path(folder, "settings.yaml")
            ...     _ = path.write_text("horizon: 20")
            ...     config = ope_beam.Config.from_file(path, {"discount": 0.9})
            >>> config.horizon, config.discount
            (20, 0.9)
        """
        from ope_beam.config.file import read_settings  # it imports Arrow, which `ope-beam --help` need not wait for

        settings = read_settings(os.fspath(path))
        for key, value in (overrides or {}).items():
            if isinstance(value, dict) and isinstance(settings.get(key), dict):
                settings[key] = settings[key] | value
            else:
                settings[key] = value
        try:
            return cls.from_dict(settings)
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """As `Config(**settings)`, but an unknown key is an `InputError` that suggests the right one.

        Args:
            settings: Values by their keys, as in a YAML file.

        Returns:
            The checked settings.

        Example:
            >>> import ope_beam
            >>> ope_beam.Config.from_dict({"horizon": "20"}).horizon
            20
        """
        known = [field.name for field in dataclasses.fields(cls)]
        for key in settings:
            if key not in known:
                raise InputError(f"Unknown config key {key!r}.{suggestion(str(key), known)}")
        return cls(**settings)

    @classmethod
    def of(cls, config: Self | Mapping[str, Any] | None) -> Self:
        """From whatever a caller may give as `config`.

        Args:
            config: A `Config`, which is returned as it is; a dict of settings; or None for the defaults.

        Returns:
            The checked settings.

        Example:
            >>> import ope_beam
            >>> ope_beam.Config.of({"discount": 0.9}).discount, ope_beam.Config.of(None).discount
            (0.9, 1.0)
        """
        if isinstance(config, cls):
            return config
        if config is None:
            return cls()
        if isinstance(config, Mapping):
            return cls.from_dict(config)
        raise InputError(f"config cannot be a {type(config).__name__}. Give an ope_beam.Config, or a dict of settings.")

    def to_dict(self) -> dict[str, Any]:
        """The settings as JSON values. Tables and code are named, not stored.

        Returns:
            Every setting by its key, with the defaults too.

        Example:
            >>> import ope_beam
            >>> ope_beam.Config(segments="country").to_dict()["segments"]
            ['country']
        """
        settings = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        settings["policies"] = {name: _name_of(source) for name, source in self.policies.items()}
        for key in ("behavior_table", "q_model", "action_categories"):
            settings[key] = _name_of(settings[key])
        return msgspec.json.decode(msgspec.json.encode(settings))

    def check(self) -> None:
        """Refuses settings that do not go together. Every new `Config` is checked."""
        super().check()
        require(
            not (self.bandit and self.episode_rows),
            "Give --bandit (a row is one step) or --episode-rows (a row is a list of steps), not both.",
        )
        if self.action_categories is not None:
            require(self.behavior_table is not None, "--action-categories needs --behavior-table.")
        if self.loggers:
            require("behavior" not in self.fit, "--logger needs logged probabilities, not --fit behavior.")
        if "cressie_read" in self.requested:
            is_bounded = self.return_range or (self.bandit and self.reward_range)
            require(is_bounded, "cressie_read needs --return-range, or --reward-range with --bandit.")
            require(
                not self.cluster and not self.anytime,
                "The cressie_read interval allows for neither --cluster nor --anytime.",
            )
        if self.position_bias:
            self._check_position_bias()
        if self.continuing:
            self._check_continuing()
        if self.session_gap:
            self._check_sessions()

    def _check_sessions(self) -> None:
        require(self.time, "--session-gap needs --time COLUMN: when each row happened.")
        require(not self.continuing, "With --session-gap episodes end, and with --continuing none does. Give one.")
        require(
            not (self.bandit or self.episode_rows or self.position_bias),
            "--session-gap makes episodes of single events. Drop --bandit, --episode-rows and --position-bias.",
        )
        require(
            self.cluster == "" or "cressie_read" not in self.requested,
            "The cressie_read interval does not allow for an id's sessions being alike. If none has two, "
            "give --cluster ''.",
        )

    def _check_continuing(self) -> None:
        require(
            not self.segments,
            "With --continuing, a value depends on the whole log's flow, so it has no segments. Drop --segment, and "
            "evaluate each with --where.",
        )
        require(
            set(self.requested) <= {"mis", "marginal_dr"},
            "With --continuing, only mis and marginal_dr can see past the log. Drop the other estimators.",
        )
        require(self.action_categories is None, "With --continuing, mips cannot be used. Drop --action-categories.")
        require(
            not self.is_long_run or self.q_model in (None, "smooth"),
            "A regressor cannot fit the long-run reward per step. Give a --discount below 1, or drop --q-model.",
        )
        self._refuse_any_of(_NEED_ENDS, "is for episodes that end, and with --continuing none does")

    def _check_position_bias(self) -> None:
        require(not self.bandit, "With --position-bias, an episode is a list and a step is a position. Drop --bandit.")
        require(self.discount == 1, "--position-bias already weighs the positions. Drop --discount.")
        require(set(self.requested) <= {"pbm"}, "With --position-bias, the one estimator is pbm.")
        require(self.behavior_table is None, "--position-bias does without probabilities. Drop --behavior-table.")
        self._refuse_any_of(_NEED_PROBABILITIES, "needs probabilities, which --position-bias does without")

    def _refuse_any_of(self, keys: Container[str], conflict: str) -> None:
        """`conflict` completes a sentence that starts with the flag of the setting that is given."""
        for field in dataclasses.fields(self):
            if field.name in keys and getattr(self, field.name):
                raise InputError(f"{flag_of(field)} {conflict}. Give one of the two.")

    @property
    def exchanges_rows(self) -> bool:
        """Whether all rows are partitioned, whatever their columns: to meet their episode, or to be read twice."""
        return not self.bandit or bool(self.event_id or self.fit)

    @property
    def named_columns(self) -> list[str]:
        """The columns that the settings ask for by name."""
        names = [*self.columns.values(), *self.features, *self.loggers]
        if self.names_rewards:
            names += self.reward_columns
        for segment in self.segments:
            names += segment.split(",")
        for pair in self.join_on:
            names += pair.split("=")
        names += [split_condition(text).column for text in self.where]
        names += [name for name in (self.time, self.cluster, self.event_id) if name]
        names += self.outcome_id_columns
        return names


def _name_of(source: object) -> str | None:
    if source is None or isinstance(source, str):
        return source
    return f"<{getattr(source, '__qualname__', type(source).__name__)}>"


def _parameter_help() -> str:
    """The part of `Config`'s docstring that lists the settings, with the help of their flags."""
    lines = ["", "    Args:"]
    for group in GROUPS:
        for field in dataclasses.fields(group):
            meaning = WORDING.of(field.metadata["help"])
            lines.append(f"        {field.name}: {meaning} [{usage_of(field)}]")
    return "\n".join(lines)


WORDING.settings |= {
    flag_of(field): SettingKey(field.name, checked_type(field)) for field in dataclasses.fields(Config)
}
Config.__doc__ = f"{Config.__doc__}{_parameter_help()}"
