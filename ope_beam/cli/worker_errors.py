"""Recovers an error that the user can mend, such as bad data or a full disk, from the one that a runner raises."""

import re

from ope_beam.errors import InputError

# The last line of a traceback, and the further lines of its message.
_IN_TRACEBACK = re.compile(
    r"""
    ^ (?: ope_beam\.[\w.]+\.(?:InputError|InvalidEpisodes) | OSError | PermissionError ) :[ ]
    (?P<message> .*? )
    (?: [ ]\[while[ ]running[ ] | \n\n | \Z )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def mendable_message(error: BaseException) -> str | None:
    """The message of the worker's error, if that was an `InputError` or an `OSError`."""
    # In this process, Beam marks the error that it raises, and the worker's own is its context.
    if getattr(error, "_tagged_with_step", False) and isinstance(error.__context__, InputError | OSError):
        return str(error.__context__)
    return message_in(str(error))


def message_in(traceback: str) -> str | None:
    """From another process, all that comes back of an error is its traceback as text."""
    match = _IN_TRACEBACK.search(traceback)
    return match["message"] if match else None
