"""The command line's grammar, and how its arguments become a `Config`. Each field of `Config` gives one flag."""

import argparse
import dataclasses
import re
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from ope_beam.config import GROUPS, Config
from ope_beam.config.options import flag_of
from ope_beam.errors import InputError
from ope_beam.version import __version__

OWN_FLAGS = [*map(flag_of, dataclasses.fields(Config)), "--output", "--overwrite", "--config", "--runner-option"]
LOCAL_RUNNERS = ("fnapi", "direct")  # as `runner_of` spells them
_EVALUATE_USAGE = """%(prog)s LOG... --output DIR [SETTING...]

Evaluates policies on a log. Its columns have roles, and are found by these names:
  episode_id, step      where a row stands; not needed with --bandit
  reward                what the step earned
  behavior_prob         the logger's probability of the logged action
  target_prob           the new policy's; or target_prob_NAME for each of several
  state, action         for --policy and --fit

Most runs need only some of these:
  --bandit              each row is one decision, and not a step of an episode
  --column ROLE=NAME    a column has another name than its role
  --reward COLUMN       a metric
  --policy NAME=SOURCE  a policy that is not a column of the log
  --segment COLUMN      also report by this column
  --fit q               tighten the intervals with a model"""


class _CommandParser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e3 is a value, not a flag


def parser() -> argparse.ArgumentParser:
    """It does not know Beam's flags: `parse_known_args` leaves those over."""
    description = "From the logs of one policy, estimate what another would have earned."
    top = _CommandParser(prog="ope-beam", description=description)
    top.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose)

    demo = add_command("demo", "evaluate a simulated log, and show the estimates beside the truth")
    _add_output(demo, required=True)

    check = add_command("check", "show from a sample how a log would be read")
    _add_output(check, required=False)
    _add_log_and_settings(check)

    evaluate = add_command("evaluate", "evaluate policies on a log")
    evaluate.usage = _EVALUATE_USAGE
    evaluate.description = None  # the usage says it, above the flags
    evaluate.epilog = "Any Beam option, such as --runner, may be added."
    _add_output(evaluate, required=True)
    _add_log_and_settings(evaluate)

    merge = add_command("merge", "combine runs without reading their logs again")
    _add_output(merge, required=True)
    merge.add_argument("runs", nargs="+", metavar="RUN_DIR")
    merge.add_argument("--skip-missing", action="store_true", help="skip runs that do not exist, with a warning")

    gate = add_command("gate", "check a run's lifts; exit 0 if passed, 3 if failed, 4 if inconclusive")
    gate.add_argument("run", metavar="RUN_DIR")
    gate.add_argument("--policy", required=True, metavar="NAME")
    _add_requirements(gate, required=True)
    gate.add_argument("--every-segment", action="store_true", help="also fail if any segment reliably breaks a test")

    choose = add_command("choose", "name the best of a run's policies; exit 0 if there is one, 4 if not")
    choose.add_argument("run", metavar="RUN_DIR")
    choose.add_argument("--best", required=True, metavar="METRIC", help="the metric to choose by")
    _add_requirements(choose, required=False)

    for command in (merge, gate, choose):  # so that a scheduler can pass one list of options to every command
        _add_runner_option(command, "accepted as by evaluate; this command starts no job")
    return top


def _add_runner_option(command: argparse.ArgumentParser, help_text: str) -> None:
    command.add_argument("--runner-option", action="append", default=[], metavar="KEY=VALUE", help=help_text)


def _add_requirements(command: argparse.ArgumentParser, required: bool) -> None:
    examples = "such as 'revenue>0' or 'complaints<+2%%' (repeatable)"
    command.add_argument("--require", action="append", default=[], required=required, metavar="TEST", help=examples)


def _add_output(command: argparse.ArgumentParser, required: bool) -> None:
    command.add_argument("--output", required=required, metavar="DIR", help="the run folder to write")
    command.add_argument("--overwrite", action="store_true", help="replace a result that is already there")


def _add_log_and_settings(command: argparse.ArgumentParser) -> None:
    command.add_argument("logs", nargs="+", metavar="LOG", help="a file, folder or glob on any Beam file system")
    command.add_argument("--config", metavar="FILE.yaml", help="settings by key; flags override them")
    _add_runner_option(command, "an option that only a job server knows")
    defaults = Config()
    for group in GROUPS:
        section = command.add_argument_group(group.__doc__)
        for field in dataclasses.fields(group):
            section.add_argument(flag_of(field), **_flag_settings(field, getattr(defaults, field.name)))


def _flag_settings(field: dataclasses.Field[Any], default: Any) -> dict[str, Any]:
    """The arguments of `add_argument` for a field of `Config`."""
    # A flag that is not given stays out of the parsed arguments, so that it cannot override a config file.
    settings: dict[str, Any] = {"dest": field.name, "default": argparse.SUPPRESS}
    settings["help"] = field.metadata["help"].replace("%", "%%")
    if default:
        settings["help"] += f" (default: {default})"
    if field.type is bool:
        return settings | {"action": "store_true"}

    settings["metavar"] = field.metadata["metavar"]
    if isinstance(settings["metavar"], tuple):
        settings["nargs"] = len(settings["metavar"])
    if typing.get_origin(field.type) in (Sequence, Mapping) and not field.metadata["separator"]:
        settings["action"] = "append"
        settings["help"] += " (repeatable)"
    return settings


def config_of(arguments: argparse.Namespace) -> Config:
    """The settings of the flags, on top of those of the `--config` file."""
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(Config):
        if field.name not in arguments:
            continue
        value = getattr(arguments, field.name)
        if typing.get_origin(field.type) is Mapping:
            value = _pairs(value, flag_of(field))
        settings[field.name] = value
    if arguments.config is None:
        return Config(**settings)
    if not arguments.config:
        raise InputError("--config is empty. Give a file, or leave out the flag.")
    return Config.from_file(arguments.config, settings)


def runner_option_flags(runner_options: Sequence[str]) -> list[str]:
    """Each `--runner-option KEY=VALUE` as the flag `--KEY=VALUE`."""
    return [f"--{key}={value}" for key, value in _pairs(runner_options, "--runner-option").items()]


def runner_of(flags: Sequence[str]) -> str:
    """The Beam runner that the flags ask for, without importing Beam: 'flink' for --runner=FlinkRunner."""
    runner_parser = _CommandParser(add_help=False)
    runner_parser.add_argument("--runner", nargs="?")  # Beam's own parser refuses a missing value
    name = runner_parser.parse_known_args(flags)[0].runner or "FnApiRunner"
    return name.lower().removesuffix("runner")


def _pairs(items: Sequence[str], flag: str) -> dict[str, str]:
    """The values of a repeated flag of the form NAME=VALUE."""
    values = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not name or not equals:
            raise InputError(f"{flag} {item} must have the form NAME=VALUE.")
        if name in values:
            raise InputError(f"{flag} gives {name} twice.")
        values[name] = value
    return values
