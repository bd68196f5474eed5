"""Runs one command: takes its arguments, prints its outcome, and gives an exit status.

Each command imports what it needs when it starts, so that `--help` waits for neither Arrow nor Beam.
"""

import argparse
import sys
from collections.abc import Sequence

from ope_beam.cli.arguments import config_of, parser, runner_option_flags
from ope_beam.errors import WORDING, InputError, printable

_EXIT_DONE = 0
_EXIT_BAD_INPUT = 2
_EXIT_INCONCLUSIVE = 4
_EXIT_OF_GATE = {"passed": _EXIT_DONE, "failed": 3, "inconclusive": _EXIT_INCONCLUSIVE}
_EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None, unchecked_beam_flags: Sequence[str] = ()) -> int:
    """Runs the `ope-beam` command inside this process, whose logging, signals and memory settings stay as they are.

    Args:
        argv: The words after `ope-beam`. By default they are this program's own arguments.
        unchecked_beam_flags: More Beam options, for the job of `evaluate` and for file systems. Unlike those in
            `argv`, they are not refused if Beam does not know them, as with those that a cloud service adds.

    Returns:
        The exit status: 0 if done, 2 for a bad call or bad data, 3 or 4 if `gate` failed or was inconclusive, 4 if
        `choose` named no policy, and 130 if interrupted.

    Raises:
        SystemExit: After `--help` and `--version`, and for arguments that cannot be parsed.

    Example:
        >>> import ope_beam
        >>> ope_beam.main(["demo", "--output", "out/demo"])
        A uniform policy logged 10,000 simulated episodes. ...
        0
    """
    arguments, beam_flags = parser().parse_known_args(argv)
    try:
        with WORDING.with_flags():
            return _run_command(arguments, beam_flags, unchecked_beam_flags)
    except BrokenPipeError:  # an OSError, but no fault of the input
        raise
    except (InputError, OSError) as error:
        _print_to_stderr(f"ope-beam: error: {error}")
        return _EXIT_BAD_INPUT
    except KeyboardInterrupt:
        _print_to_stderr("ope-beam: interrupted")
        return _EXIT_INTERRUPTED


def _run_command(arguments: argparse.Namespace, beam_flags: list[str], unchecked_flags: Sequence[str]) -> int:
    if beam_flags or unchecked_flags:  # every command may need them to open a config file or a run folder
        from ope_beam import storage

        storage.use_flags([*beam_flags, *unchecked_flags])
    match arguments.command:
        case "evaluate":
            return _evaluate(arguments, beam_flags, unchecked_flags)
        case "check":
            return _check(arguments, beam_flags)
        case "demo":
            return _demo(arguments, beam_flags)
        case "merge":
            return _merge(arguments, beam_flags)
        case "choose":
            return _choose(arguments, beam_flags)
        case _:
            return _gate(arguments, beam_flags)


def _evaluate(arguments: argparse.Namespace, beam_flags: list[str], unchecked_flags: Sequence[str]) -> int:
    config = config_of(arguments)  # first, so that a bad setting is refused without waiting for Beam's import
    from ope_beam.cli.beam_flags import beam_options
    from ope_beam.cli.job import run_job

    unchecked_flags = [*runner_option_flags(arguments.runner_option), *unchecked_flags]
    options = beam_options(beam_flags, unchecked_flags, config.threads)
    has_finished = run_job(arguments.logs, arguments.output, config, arguments.overwrite, options)
    if has_finished:
        _print_run(arguments.output)
    else:
        print(f"The job is with the runner. It is complete once {arguments.output} holds its run.json.")
    return _EXIT_DONE


def _check(arguments: argparse.Namespace, beam_flags: list[str]) -> int:
    from ope_beam.cli.check import check

    return check(arguments, beam_flags)


def _demo(arguments: argparse.Namespace, beam_flags: list[str]) -> int:
    from ope_beam.cli.demo import demo

    print(demo(arguments.output, arguments.overwrite, beam_flags))
    return _EXIT_DONE


def _merge(arguments: argparse.Namespace, beam_flags: list[str]) -> int:
    from ope_beam.runs.folder import RunFolder
    from ope_beam.runs.merge import merge

    _refuse_unknown(beam_flags)
    RunFolder(arguments.output, arguments.overwrite).require_writable()  # before the work of merging
    merge(arguments.runs, arguments.skip_missing).save(arguments.output, arguments.overwrite)
    _print_run(arguments.output)
    return _EXIT_DONE


def _gate(arguments: argparse.Namespace, beam_flags: list[str]) -> int:
    from ope_beam.cli.outcome_text import gate_lines
    from ope_beam.runs.gate import gate

    _refuse_unknown(beam_flags)
    decision = gate(arguments.run, arguments.policy, arguments.require, arguments.every_segment)
    print(*map(printable, gate_lines(decision)), sep="\n")
    return _EXIT_OF_GATE[decision["outcome"]]


def _choose(arguments: argparse.Namespace, beam_flags: list[str]) -> int:
    from ope_beam.cli.outcome_text import choice_lines
    from ope_beam.runs.choose import choose

    _refuse_unknown(beam_flags)
    choice = choose(arguments.run, arguments.best, arguments.require)
    print(*map(printable, choice_lines(choice)), sep="\n")
    return _EXIT_DONE if choice["policy"] else _EXIT_INCONCLUSIVE


def _refuse_unknown(beam_flags: list[str]) -> None:
    if beam_flags:
        from ope_beam.cli.beam_flags import require_known

        require_known(beam_flags)


def _print_run(folder: str) -> None:
    from ope_beam.report.terminal import summary
    from ope_beam.runs.loading import read_run, read_tables

    run = read_run(folder)
    print(summary(read_tables(folder, run), run))
    for warning in run["warnings"]:
        _print_to_stderr(f"Warning: {warning}")
    print(f"\nResults and report.html are in {folder}")


def _print_to_stderr(text: str) -> None:
    lines = [printable(line) for line in text.split("\n")]
    print("\n".join(lines), file=sys.stderr)
