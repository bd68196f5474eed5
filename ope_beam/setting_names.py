"""Rewrites the flags in a message as `Config` keys, for a caller in Python.

    Set --horizon.      becomes   Set `horizon`.
    Give --bandit.                Give `bandit=True`.
    Give --fit q.                 Give `fit=['q']`.

So each message is written once, for the command.
"""

import dataclasses
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

_QUOTED = r"""(?<!\w)(?:'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")(?!\w)"""
_AT_START_OF_WORD = r"(?<![^\s(])"
_ROOT = r"(?:/|\w+://)"
# A path may hold spaces. It runs from its root to its last slash or ending within the clause.
_PATH = rf"{_AT_START_OF_WORD}{_ROOT}(?:(?![.,:;] | /).)*(?:/|\.\w)"
# A flag that goes on as a file's name would is none. A "(key NAME)" after it is dropped.
_FLAG = rf"{_AT_START_OF_WORD}(?P<flag>--[a-z]+(?:-[a-z]+)*)(?![\w/=-]|\.\w)(?: \(key \w+\))?"
_BARE_WORD = r"[^\s,;()]*[^\s,;().:]"
_NEXT_WORD = rf" (?!--|{_ROOT})(?P<word>{_QUOTED}|{_BARE_WORD})"
# A user's text is quoted, or is a path. Matching it first leaves it as it is.
_USER_TEXT_OR_FLAG = re.compile(rf"{_QUOTED}|{_PATH}|{_FLAG}(?:{_NEXT_WORD})?")

_PLACEHOLDER = re.compile(r"[A-Z]+")  # as in --time COLUMN
_NUMBER = re.compile(r"-?\d[\d.e+-]*")


class SettingKey(NamedTuple):
    """What a flag is in Python."""

    name: str
    type: Any


@dataclasses.dataclass
class Wording:
    """How this process names settings: by their keys, unless it runs the command or works for it."""

    settings: dict[str, SettingKey]  # by flag
    uses_flags: bool = False

    @contextmanager
    def with_flags(self) -> Iterator[None]:
        """For the command. It holds for all threads, since local workers raise errors too."""
        earlier = self.uses_flags
        self.uses_flags = True
        try:
            yield
        finally:
            self.uses_flags = earlier

    def of(self, message: str) -> str:
        if self.uses_flags:
            return message
        return _USER_TEXT_OR_FLAG.sub(self._in_python, message)

    def _in_python(self, match: re.Match[str]) -> str:
        key = self.settings.get(match["flag"])
        if key is None:  # a user's text, or one of Beam's flags
            return match[0]
        word = match["word"]
        rest_of_sentence = f" {word}" if word else ""
        if key.type is bool:
            return f"`{key.name}=True`{rest_of_sentence}"
        if word and _is_value(word, key.type):
            return f"`{key.name}={_as_value(word, key.type)}`"
        return f"`{key.name}`{rest_of_sentence}"


def _is_value(word: str, setting_type: Any) -> bool:
    """Whether the word after a flag is its value, or only the next word of the sentence."""
    if word in _choices(setting_type) or _PLACEHOLDER.fullmatch(word):
        return True
    return not word.replace("-", "").isalpha()


def _choices(setting_type: Any) -> list[Any]:
    """The values of every `Literal` within the type."""
    arguments = typing.get_args(setting_type)
    if typing.get_origin(setting_type) is Literal:
        return list(arguments)
    return [choice for argument in arguments for choice in _choices(argument)]


def _as_value(word: str, setting_type: Any) -> str:
    container = typing.get_origin(setting_type)
    if container is Mapping:
        name, _, value = word.strip("'\"").partition("=")
        return f"{{{_as_literal(name)}: {_as_literal(value)}}}"
    if container is Sequence:
        return f"[{_as_literal(word)}]"
    return _as_literal(word)


def _as_literal(word: str) -> str:
    if word.startswith(("'", '"')) or _PLACEHOLDER.fullmatch(word) or _NUMBER.fullmatch(word):
        return word
    return repr(word)
