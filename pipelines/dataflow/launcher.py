"""The Flex Template's entry point: turns its parameters, which are named strings, into `ope-beam evaluate`."""

import argparse
import shlex
import sys
from collections.abc import Sequence

import ope_beam


def launch(argv: Sequence[str]) -> None:
    template = argparse.ArgumentParser(allow_abbrev=False)
    template.add_argument("--logs", required=True)
    template.add_argument("--output", required=True)
    template.add_argument("--config", default="")
    template.add_argument("--flags", default="")
    parameters, service_flags = template.parse_known_args(argv)

    command = ["evaluate", *shlex.split(parameters.logs)]
    if parameters.config:
        command.append(f"--config={parameters.config}")
    command += [*shlex.split(parameters.flags), f"--output={parameters.output}"]
    # The user's flags are checked strictly. The service may add options that this Beam does not know.
    status = ope_beam.main(command, unchecked_beam_flags=service_flags)
    if status:
        sys.exit(status)


if __name__ == "__main__":
    launch(sys.argv[1:])
