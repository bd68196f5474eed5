"""`ope-beam check`: how a log would be read, judged from a sample and without Beam.

It prints the log's size, each role's column, one row as it is evaluated, what looks wrong, and the command to run.
"""

import argparse
import dataclasses
import difflib
import shlex
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from ope_beam.checking.outcomes import require_matches
from ope_beam.checking.read_plan import ReadPlan
from ope_beam.checking.roles import role_in, subject_in
from ope_beam.checking.steps import FAULT, FAULT_VALUE, MAY_REPEAT, NOT_SHOWN, Steps
from ope_beam.cli import diagnosis
from ope_beam.cli.arguments import OWN_FLAGS, config_of
from ope_beam.config import Config
from ope_beam.config.options import flag_of
from ope_beam.episodes.rejects import require_valid
from ope_beam.errors import InputError, listing, printable
from ope_beam.in_memory import partitions_of
from ope_beam.io.files import source_of
from ope_beam.io.formats.base import Wanted
from ope_beam.io.listing import LogReader
from ope_beam.io.preview import LogSample, sample_log
from ope_beam.policies.lookalikes import refuse_mistyped_actions
from ope_beam.report.terminal import aligned
from ope_beam.runs.folder import RunFolder
from ope_beam.stages import Stages
from ope_beam.values import columns, nesting
from ope_beam.values.columns import Kind

_SHOWN_CHARACTERS = 40
_SHOWN_NAMES = 20
_NEARLY_THE_SAME = 0.85  # as difflib measures two flags
# Checked columns that would mean nothing to the user.
_INTERNAL_COLUMNS = (
    "row",
    "cluster",
    "choice",
    "rounded",
    "category",
    "audit",
    "unsupported_actions",
    FAULT,
    FAULT_VALUE,
    MAY_REPEAT,
)


def check(arguments: argparse.Namespace, others: list[str]) -> int:
    """What `evaluate` is certain to refuse is raised. What a sample can only suggest is listed.

    `others` are the arguments that are left for Beam.
    """
    _refuse_misspelled(others)
    config = config_of(arguments)
    stages = Stages(config)
    earlier_results = set() if arguments.output is None else RunFolder(arguments.output).results()

    names_by_file: dict[str, Sequence[str]] = {}
    log = sample_log(arguments.logs, _noting_reader(stages.plan, names_by_file), earlier_results)
    _say(_size("Log", log))
    if not log.tables:
        if log.is_whole:
            raise InputError("The log has no rows.")
        _say("The sampled files have no rows. Check a file that has some.")
        return 0
    outcomes = None
    if config.outcomes:
        outcomes = sample_log(config.outcomes, stages.plan.outcomes_reader(), earlier_results)
        _say(_size("Outcomes", outcomes))

    first_table = log.tables[0]
    names = names_by_file.get(source_of(first_table), first_table.column_names)
    _show_roles(first_table, names, stages.plan)
    findings = [*_try_sample(log, outcomes, stages), *diagnosis.odd_form(names, config)]
    _say("", "Worth a look" if findings else "Nothing looks wrong.", *(f"  - {finding}" for finding in findings))
    _say("", "To evaluate", f"  {_command(arguments, others)}")
    if others:
        _say(f"  Beam's options were not checked: {shlex.join(others)}")
    return 0


def _say(*lines: str) -> None:
    print("\n".join(map(printable, lines)), flush=True)


def _refuse_misspelled(others: list[str]) -> None:
    """Only Beam knows its own flags, but one that is nearly ours is a slip."""
    flags = [word.partition("=")[0] for word in others if word.startswith("--")]
    for flag in flags:
        matches = difflib.get_close_matches(flag, OWN_FLAGS, n=1, cutoff=_NEARLY_THE_SAME)
        if matches:
            raise InputError(f"Unknown argument {flag}. Did you mean {matches[0]}?")


def _noting_reader(plan: ReadPlan, names_by_file: dict[str, Sequence[str]]) -> LogReader:
    """The log's reader. It notes all of each file's columns, and adds guesses to the refusal of a missing role."""

    def wanted_of(source: str) -> Wanted:
        def kinds(names: Sequence[str]) -> Mapping[str, Kind]:
            names_by_file[source] = names
            try:
                return plan.wanted(source)(names)
            except InputError as error:
                raise InputError(f"{error}{diagnosis.guesses(names, plan.config.columns)}") from None

        return kinds

    return LogReader(plan.config, wanted_of)


def _size(title: str, sample: LogSample) -> str:
    file_count = len(sample.listing.files)
    files = "1 file" if file_count == 1 else f"{file_count:,} files"
    read = sum(map(len, sample.tables))
    if sample.is_whole:
        return f"{title}: {files}, {read:,} rows, all checked"
    return f"{title}: {files}, about {sample.listing.rows:,} rows, {read:,} checked"


def _show_roles(table: pa.Table, names: Sequence[str], plan: ReadPlan) -> None:
    """`table` is what was read of a file, and `names` are all of its columns."""
    source = source_of(table)
    rows = []
    for key, name in plan.roles(names, source).columns.items():
        role = role_in(key)
        if role != "segment" and subject_in(key) not in ("", name):
            role += f" ({subject_in(key)})"
        rows.append((role, name, _about_column(table, name, plan)))
    _say("", f"Roles in {source}", *aligned(*rows))
    if unread := [name for name in names if name not in table.column_names]:
        _say(f"  Not read: {listing(unread, _SHOWN_NAMES)}")


def _about_column(table: pa.Table, name: str, plan: ReadPlan) -> str:
    if name not in table.column_names:
        return "from the outcomes" if name in plan.joined_rewards else "counted along the lists"
    first = table[name][0].as_py()
    length = f" (a list of {len(first):,})" if isinstance(first, list) else ""
    return f"such as {_shortened(first)}{length}"


def _shortened(value: object) -> str:
    text = str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "..."


def _try_sample(log: LogSample, outcomes: LogSample | None, stages: Stages) -> list[str]:
    """Checks and assembles the sample, and shows one of its rows. Returns what looks wrong."""
    config = stages.config
    has_rewards = outcomes is None or outcomes.is_whole
    is_whole = log.is_whole and has_rewards
    if not has_rewards:  # a decision's outcome may be among those that were not read
        stages = Stages(dataclasses.replace(config, no_outcome="zero"))
    partitions = partitions_of(log.tables, outcomes.tables if outcomes else None, stages)
    steps = Steps.joined([partition() for partition in partitions])
    if steps.table.num_rows:
        _say("", "One row, as it is evaluated", *aligned(*_one_row(steps.table, config)))

    tally = stages.assemble(steps).tally
    may_leave_out = config.where or config.selects_by_time  # a bad row's episode may be one that does not count
    if is_whole:
        require_matches(tally, config)
        require_valid(tally, config)
        refuse_mistyped_actions(tally)
    elif has_rewards and not may_leave_out:
        diagnosis.refuse_bad_rows(steps, stages)
    has_ratios = "behavior" not in config.fit and not config.position_bias
    return [*diagnosis.findings(tally, is_whole), *diagnosis.oddities(steps, has_rewards, has_ratios)]


def _one_row(table: pa.Table, config: Config) -> list[tuple[str, str]]:
    """Labels and values. It picks a row with a reward if there is any, as that shows the most of a join."""
    rewards = columns.numbers(table[f"reward:{config.summed_metrics[0]}"])
    index = int(np.argmax(np.nan_to_num(rewards) != 0))
    lines = []
    for name in table.column_names:
        label = role_in(name)
        if label in _INTERNAL_COLUMNS or name.startswith("action:"):
            continue
        if label == "log_ratio" and config.position_bias:
            continue
        cell = table[name][index : index + 1]
        value = _shortened(cell[0].as_py()) if nesting.is_list(cell.type) else columns.text(cell)[0].as_py()
        if value is None:
            value = "(empty)"
        elif label == "target_position" and int(value) == NOT_SHOWN:
            value = "(not shown)"
        elif label in ("step", "target_position"):
            value = str(int(value) + config.first_step)
        elif label == "log_ratio":
            label = "probability" if "behavior" in config.fit else "ratio"
            value = f"{np.exp(float(value)):.6g}"
        if subject_in(name) not in ("", label):
            label += f" ({subject_in(name)})"
        lines.append((label, value))
    return lines


def _command(arguments: argparse.Namespace, others: list[str]) -> str:
    """The `evaluate` command with the same arguments."""
    words = ["ope-beam", "evaluate", *arguments.logs, "--output", arguments.output or "results"]
    if arguments.overwrite:
        words.append("--overwrite")
    if arguments.config:
        words += ["--config", arguments.config]
    for field in dataclasses.fields(Config):
        if field.name in arguments:
            words += _words_of_setting(field, getattr(arguments, field.name))
    for option in arguments.runner_option:
        words += ["--runner-option", option]
    return shlex.join([*words, *others])


def _words_of_setting(field: dataclasses.Field[object], value: bool | str | list[str]) -> list[str]:
    flag = flag_of(field)
    if isinstance(value, bool):
        return [flag]
    if isinstance(value, str):
        return [flag, value]
    if isinstance(field.metadata["metavar"], tuple):  # one flag takes them all, as in --starts-in FROM TO
        return [flag, *value]
    return [word for item in value for word in (flag, item)]
