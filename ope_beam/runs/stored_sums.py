"""`sums/`: a JSON manifest and plain arrays. Nothing is pickled, so opening it runs no code.

    {"format_version": 2,
     "tally": {...},
     "blocks": [{"key": [TOPIC, COLUMN, POLICY], "column": ..., "values": [...], "sums": {...}}, ...]}

A block has a cell for each of its `values`, and its topic says which type its `sums` have. An array is written as
`{"array": NAME}`, for an entry of the arrays' file. Those names mean nothing else.

No class's name is stored, so a class may be renamed or moved. These are, and so are part of the format:

- the names of a dataclass's fields, and the order of a named tuple's (`Key`, and the tally's `Sighting`);
- the values of `Topic`, `Series`, `FactTopic` and `FaultKind`, and the names of assumptions in `trial_key`;
- the labels of terms: estimators' names, also of those that are not reported, and what `estimators/terms.py` adds;
- the names of a fit's measures, and of the checked columns, which the tally lists for `merge` to compare;
- whatever gives a place in an array its meaning: hashes, the bins of weights, the audit's bands, and lists of settings.

`tests/runs/test_format_version_2.py` holds stored runs that have all of these.
"""

import io
import json
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from ope_beam.arrays import Array
from ope_beam.estimation.sums.audit import AuditSums
from ope_beam.estimation.sums.blocks import Block, Key, Sums, Topic
from ope_beam.estimation.sums.leaders import UnsupportedActions
from ope_beam.estimation.sums.segments import (
    ActionSums,
    BalanceSums,
    ExposureSums,
    FitMeasures,
    SegmentSums,
    StateSums,
    SupportSums,
)
from ope_beam.estimation.sums.sketch import Sketch
from ope_beam.estimation.sums.trials import TrialSums
from ope_beam.runs.migration import from_version_1
from ope_beam.runs.result import FORMAT_VERSION
from ope_beam.tally import Tally

MANIFEST, ARRAYS = "sums/manifest.json", "sums/arrays.npz"
SUMS_OF_TOPIC: dict[Topic, type] = {
    Topic.SEGMENTS: SegmentSums,
    Topic.STATES: StateSums,
    Topic.SUPPORT: SupportSums,
    Topic.ROW_SUPPORT: UnsupportedActions,
    Topic.AUDIT: AuditSums,
    Topic.FITS: FitMeasures,
    Topic.TRIALS: TrialSums,
    Topic.ACTIONS: ActionSums,
    Topic.SKETCH: Sketch,
    Topic.BALANCE: BalanceSums,
    Topic.EXPOSURE: ExposureSums,
}


def encode(sums: Sums) -> dict[str, Any]:
    """The contents of the two files, by name."""
    arrays: dict[str, Any] = {}

    def set_aside(array: Array) -> dict[str, str]:
        name = f"a{len(arrays)}"
        arrays[name] = array
        return {"array": name}

    blocks = [
        {"key": key, "column": block.column, "values": block.values, "sums": block.sums}
        for key, block in sums.blocks.items()
    ]
    manifest = {"format_version": FORMAT_VERSION, "tally": sums.tally, "blocks": blocks}
    manifest_file = msgspec.json.encode(manifest, enc_hook=set_aside)
    arrays_file = io.BytesIO()
    np.savez(arrays_file, **arrays)
    return {MANIFEST: manifest_file, ARRAYS: arrays_file.getbuffer()}


def decode(files: Mapping[str, bytes]) -> Sums:
    manifest = json.loads(files[MANIFEST])
    arrays = np.load(io.BytesIO(files[ARRAYS]), allow_pickle=False)
    if manifest["format_version"] == 1:
        return from_version_1(manifest, arrays)

    def look_up(_: type, reference: dict[str, str]) -> Array:
        return arrays[reference["array"]]

    blocks = {}
    for stored in manifest["blocks"]:
        key = msgspec.convert(stored["key"], Key)
        sums: Any = msgspec.convert(stored["sums"], SUMS_OF_TOPIC[key.topic], dec_hook=look_up)
        blocks[key] = Block(stored["column"], stored["values"], sums)
    return Sums(msgspec.convert(manifest["tally"], Tally), blocks)
