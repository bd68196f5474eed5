"""Refuses local paths that a cluster's workers cannot see, before they read the log.

Workers may share a disk with the driver, by a mount or on one machine. Only they can tell, so the driver records the
local paths that exist, and each worker checks them. Dataflow's workers never do, and `cli/job.py` refuses sooner.
"""

import os
from dataclasses import dataclass, field

from ope_beam import storage
from ope_beam.errors import InputError
from ope_beam.io.patterns import PathPattern
from ope_beam.runs.folder import RunFolder

_MAX_MESSAGES = 5
_URL_HINT = "Give a URL, such as s3://bucket/name, or mount it at the same path on every machine."


def find_local_root(pattern: str) -> str | None:
    """The file or directory that `pattern` names before its first wildcard, if it exists on this machine's disk."""
    if storage.is_remote(pattern):
        return None
    root = PathPattern.of(storage.absolute(pattern)).root
    return root if os.path.exists(root) else None


@dataclass
class SharedDisk:
    """The paths that every worker must see."""

    errors: dict[str, str] = field(default_factory=dict)  # by path: the message for a worker that lacks it
    output: RunFolder | None = None
    _input_directories: set[str] = field(default_factory=set)

    def add_path(self, path: str, description: str, hint: str = _URL_HINT) -> None:
        self.errors[path] = (
            f"A worker shares no disk with the machine that started the job: it lacks {description}. {hint}"
        )

    def add_input(self, pattern: str, description: str | None = None) -> None:
        """A path that the driver lacks too is left to the workers. Of the files in one directory, one is checked."""
        root = find_local_root(pattern)
        if root and (description or os.path.dirname(root) not in self._input_directories):
            self._input_directories.add(os.path.dirname(root))
            self.add_path(root, description or root)

    def add_output(self, output: RunFolder) -> None:
        """The marker has a random path, so a worker that has it sees the driver's disk."""
        if not storage.is_remote(output.path):
            output.require_writable()
            os.makedirs(output.marker, exist_ok=True)
            self.output = output
            self.add_path(output.marker, f"--output {output.path}")

    def validate_paths(self) -> None:
        """Runs on a worker."""
        messages = [message for path, message in self.errors.items() if not os.path.exists(path)]
        # A runner may restart a job that has published its result, and has removed its temporary directories.
        if messages and not (self.output and self.output.is_published()):
            raise InputError("\n".join(messages[-_MAX_MESSAGES:]))
