"""Writes the contracts in this folder, and docs/settings.md, from the code. A test fails when they are out of date.

Usage: python -m schemas.generate
"""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec

from ope_beam.config import GROUPS, Config
from ope_beam.config.options import checked_type, usage_of
from ope_beam.runs.schemas import SCHEMAS
from ope_beam.values.roles import ROLES

ROOT = Path(__file__).parents[1]
BIGQUERY_TYPES = {"string": "STRING", "double": "FLOAT64", "int64": "INT64", "bool": "BOOL"}


def files() -> Iterator[tuple[Path, str]]:
    contracts: dict[str, object] = {"log": _log(), "config": _config()}
    for name, schema in SCHEMAS.items():
        contracts[name] = [
            {
                "name": field.name,
                "type": BIGQUERY_TYPES[str(field.type)],
                "mode": "NULLABLE",
                "description": field.metadata[b"description"].decode(),
            }
            for field in schema
        ]
    for name, contract in contracts.items():
        yield ROOT / "schemas" / f"{name}.json", json.dumps(contract, indent=2) + "\n"
    yield ROOT / "docs" / "settings.md", "\n".join(_settings()) + "\n"


def _log() -> list[dict[str, object]]:
    return [
        {"role": name, "kind": role.kind, "per_policy": role.per_policy, "description": role.description}
        for name, role in ROLES.items()
    ]


def _config() -> dict[str, object]:
    defaults = Config().to_dict()
    properties = {
        field.name: msgspec.json.schema(checked_type(field))
        | {"default": defaults[field.name], "description": field.metadata["help"]}
        for group in GROUPS
        for field in dataclasses.fields(group)
    }
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, "type": "object", "additionalProperties": False, "properties": properties}


def _settings() -> Iterator[str]:
    yield from ("# Settings", "", "<!-- Written by python -m schemas.generate -->", "")
    yield "Each setting is a flag of `ope-beam evaluate` and `ope-beam check`, a field of `Config`, and a key of the"
    yield "`--config` YAML file. Flags override the file. A flag whose key holds a list or a mapping can be repeated."
    defaults = Config().to_dict()
    for group in GROUPS:
        yield from ("", f"## {group.__doc__}", "", "| flag | key | default | meaning |", "| --- | --- | --- | --- |")
        for field in dataclasses.fields(group):
            default = defaults[field.name]
            shown = "" if default is None else f"`{json.dumps(default)}`"
            yield f"| `{usage_of(field)}` | `{field.name}` | {shown} | {field.metadata['help']} |"


if __name__ == "__main__":
    for path, text in files():
        path.write_text(text, encoding="utf-8")
