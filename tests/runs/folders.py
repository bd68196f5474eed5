"""Writes run folders, and looks into them."""

import ope_beam
from ope_beam import storage
from ope_beam.runs.folder import RunFolder


def publish(path, result, overwrite=False):
    folder = RunFolder(path, overwrite)
    folder.publish(result, [folder.stage_rejects(result.rejects)])


def visible(folder):
    names = (name for name in storage.names_in(str(folder)) if not name.startswith("."))
    return {name: (folder / name).read_bytes() for name in names}


def assert_holds_only(folder, result):
    stored = ope_beam.load(folder)
    assert stored.tables == result.tables
    assert set(visible(folder)) == {"run.json", *stored.run["outputs"]}
