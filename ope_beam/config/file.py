"""Reads a YAML file as a dict of settings. `Config.from_file` checks them."""

import re
from typing import Any

import yaml

from ope_beam import storage
from ope_beam.errors import InputError

_LEADING_ZERO = re.compile(r"[-+]?0\d")


def read_settings(path: str) -> dict[str, Any]:
    data = storage.read(path)
    try:
        settings = yaml.load(data, _StrictLoader)
    except yaml.YAMLError as error:
        raise InputError(
            f"{path} is not valid YAML: {error}\nWrite 'key: value' lines, with plain spaces and no tabs."
        ) from None
    except (RecursionError, ValueError, TypeError) as error:  # as for the date 2026-02-30
        raise InputError(f"{path} holds a value that YAML cannot read: {error}. Mend it, or quote it.") from None
    if settings is None:  # a failed copy must not pass for the default settings
        raise InputError(f"{path} holds no settings. Fill it in, or leave out --config.")
    if not isinstance(settings, dict):
        raise InputError(f"{path} must hold 'key: value' lines, such as 'discount: 0.99'.")
    return settings


class _StrictLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuses a repeated key, whose first value YAML would drop silently."""
        earlier_keys = []
        for key, _ in node.value:
            if key.value in earlier_keys:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            earlier_keys.append(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """YAML would read 010 as 8. As text, it is 10 for a setting that is a number, and 010 for a column's name."""
        if _LEADING_ZERO.match(node.value):
            return node.value
        return self.construct_yaml_int(node)


_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.construct_integer)
