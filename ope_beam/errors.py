"""The error that users can mend, and the pieces of its messages.

Messages are written with the command's flags. For a caller in Python, each flag becomes its `Config` key.
"""

from collections.abc import Iterable
from difflib import get_close_matches

from ope_beam.setting_names import SettingKey, Wording

# `config` adds its settings to these, which are arguments of the transforms and of `merge`.
WORDING = Wording(
    {
        "--output": SettingKey("output", str),
        "--overwrite": SettingKey("overwrite", bool),
        "--skip-missing": SettingKey("skip_missing", bool),
    }
)


class InputError(ValueError):
    """A bad call or bad data. The message names the cause and the remedy.

    Args:
        message: What is wrong, and how to mend it.

    Example:
        >>> import ope_beam
        >>> try:
        ...     ope_beam.Config(event_id="id")
        ... except ope_beam.InputError as error:
        ...     print(error)
        `event_id` needs `bandit=True`; episodes drop repeats by id and step.
    """

    def __init__(self, message: str) -> None:
        super().__init__(WORDING.of(message))


def as_written(value: object) -> str:
    """A user's value for a message that does not quote it. It gets quotes only if it could be taken for a flag."""
    text = str(value)
    return repr(text) if "--" in text else text


def listing(names: Iterable[object], most: int = 30) -> str:
    """Quotes names for a message, leaving out the end of a long list."""
    quoted = [repr(name) for name in names]
    shown = ", ".join(quoted[:most])
    if len(quoted) <= most:
        return shown
    return f"{shown} and {len(quoted) - most:,} more"


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known word closest to this one. Empty if none is close."""
    matches = get_close_matches(word, list(known), n=1)
    if not matches:
        return ""
    return f" Did you mean {as_written(matches[0])}?"


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
