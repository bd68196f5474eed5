"""Turns the flags that the command does not know into Beam's options. Beam itself would ignore a misspelled one."""

import argparse
import os
from collections.abc import Sequence

from apache_beam.options.pipeline_options import PipelineOptions, _BeamArgumentParser

from ope_beam.cli.arguments import LOCAL_RUNNERS, OWN_FLAGS, runner_of
from ope_beam.errors import InputError, suggestion

# Flink limits bundles only in streaming mode, and a large one hangs it (see transforms/bundle_limit.py).
# An element is a whole task or partition, so one is enough. The input is bounded, so the job still ends.
_FLINK_DEFAULTS = ["--streaming", "--max_bundle_size=1"]


def beam_options(
    flags: Sequence[str], unchecked_flags: Sequence[str] = (), threads: int | None = None
) -> PipelineOptions:
    """By default the job runs in this process on every core, opens no port and downloads nothing.

    `threads` sets a local runner's number of workers.
    """
    require_known(flags)
    given = [*flags, *unchecked_flags]
    runner = runner_of(given)
    defaults = ["--runner=FnApiRunner", "--no_save_main_session"]
    if runner in LOCAL_RUNNERS:
        defaults.append(f"--direct_num_workers={threads or os.process_cpu_count() or 1}")
    if runner == "flink":
        defaults += _FLINK_DEFAULTS
    return PipelineOptions([*defaults, *given])  # the last of a repeated flag counts


def require_known(flags: Sequence[str]) -> None:
    """Refuses a flag that is misspelled or abbreviated, or that has a bad value."""
    strict = _BeamArgumentParser(prog="ope-beam", allow_abbrev=False, conflict_handler="resolve", exit_on_error=False)
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(strict)
    try:
        _, unknown = strict.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None
    if unknown:
        flag = unknown[0].partition("=")[0]
        known = [*OWN_FLAGS, *strict._option_string_actions]
        raise InputError(f"Unknown argument {flag}.{suggestion(flag, known)} See ope-beam evaluate --help.")
