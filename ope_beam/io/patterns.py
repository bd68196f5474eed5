"""What a file name, a folder or a glob selects. One rule serves local disks and object stores.

`*` and `?` stay within a folder, and `**` crosses any number of them. Hidden files and folders are never selected.
"""

import fnmatch
import glob
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ope_beam import storage

_TOKEN = re.compile(r"\*\*|\[!?\]?[^\]]*\]|.", re.DOTALL)  # **, a set such as [a-z], or one character
_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "[^/]"}
_END_OF_FILE = "\0"  # is put after a file's name, where a folder's has its slash
_END_OF_SEGMENT = f"[/{_END_OF_FILE}]"
# A leading point or underscore hides a name, except that of a partition folder such as `_day=1/`.
# Hadoop marks a directory on S3 with an empty object that ends in `_$folder$`.
_HIDDEN = re.compile(r"(?:^|/)(?:\.|_(?:te?mp[_.]|(?!\w*=[^/]*/)))|_\$folder\$$")


@dataclass
class PathPattern:
    """Names are relative to `root`, and a folder's ends with a slash. A folder that matches is selected whole."""

    root: str  # the path up to the first wildcard
    segments: list[str]  # the rest, split at its slashes

    @classmethod
    def of(cls, path: str) -> Self:
        """A name such as `run[1]` is taken as it is if there is such a file or folder."""
        segments = path.split("/")
        for index, segment in enumerate(segments):
            literal = "/".join(segments[: index + 1])
            if glob.has_magic(segment) and not (storage.has_folder(literal) or storage.exists(literal)):
                root = "/".join(segments[:index]) or "/"
                return cls(root, segments[index:])
        return cls(path, [])

    @property
    def start(self) -> str:
        """What every selected name begins with."""
        if not self.segments:
            return ""
        return re.split(r"[*?[]", self.segments[0])[0]

    def get_segments_below(self, directory: str) -> list[str]:
        """The segments that may match names below `directory`, which lies above the root or below it."""
        segments = [*self.root.rstrip("/").split("/"), *self.segments]
        depth = len(directory.rstrip("/").split("/"))
        return segments[next((index for index in range(depth) if segments[index : index + 1] == ["**"]), depth) :]

    def selects(self, name: str) -> bool:
        if _HIDDEN.search(name):
            return False
        if not name.endswith("/"):
            name += _END_OF_FILE
        return bool(self._regex.match(name))

    def selects_path(self, path: str) -> bool:
        """As `selects`, for a file's whole path."""
        if path == self.root:
            return True
        prefix = storage.join(self.root, "")
        return path.startswith(prefix) and self.selects(path.removeprefix(prefix))

    def may_select_in(self, folder: str) -> bool:
        """Whether the folder is worth searching."""
        if _HIDDEN.search(folder):
            return False
        for segment, name in zip(self.segments, folder.split("/")[:-1]):
            if "**" in segment:
                return True
            if not fnmatch.fnmatchcase(name, segment):
                return False
        return True

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        """Matches the start of a name, so all that lies in a matching folder matches too."""
        return re.compile("".join(map(_regex_of_segment, self.segments)), re.DOTALL)


def _regex_of_segment(segment: str) -> str:
    if segment == "**":
        return "(?:[^/]+/)*"
    return "".join(map(_regex_of_token, _TOKEN.findall(segment))) + _END_OF_SEGMENT


def _regex_of_token(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    without_anchor = re.sub(r"\\[Zz]$", "", fnmatch.translate(token))
    return f"(?!{_END_OF_SEGMENT}){without_anchor}"  # or [!a] would match a slash
