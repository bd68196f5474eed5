"""`MergePerKey`: its tree in streaming mode, and its shelf on a runner with one process."""

import gc
import weakref

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.utils.shared import Shared

from ope_beam.estimation.sums.blocks import Sums
from ope_beam.tally import Tally
from ope_beam.transforms import merge
from ope_beam.transforms.merge import MergePerKey


@pytest.mark.parametrize(("flags", "shuffles"), [([], 1), (["--streaming"], 4)])
def test_every_part_is_merged_once_under_its_own_key(flags, shuffles):
    parts = [(key, Sums(Tally(counts={key: index}))) for index, key in enumerate("ab" * 100)]
    with beam.Pipeline(argv=["--runner=FnApiRunner", *flags]) as pipeline:
        merged = pipeline | beam.Create(parts, reshuffle=False) | MergePerKey()
        assert sum(label.endswith("/GroupByKey") for label in pipeline.applied_labels) == shuffles
        totals = merged | beam.Map(lambda total: total.result().tally.counts)
        assert_that(totals, equal_to([{"a": sum(range(0, 200, 2))}, {"b": sum(range(1, 200, 2))}]))


def test_sums_stay_in_the_process_and_go_with_their_pipeline(monkeypatch):
    handles, new_shelf = [], merge._new_shelf
    monkeypatch.setattr(merge, "_new_shelf", lambda pipeline: handles.append(new_shelf(pipeline)) or handles[0])
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([("a", Sums())]) | MergePerKey()
    shelved = [weakref.ref(sums) for items in handles[0].acquire(merge._Shelf).values() for sums in items]
    assert shelved
    del pipeline
    gc.collect()
    assert not any(reference() for reference in shelved)


def test_the_shelf_outlasts_other_shared_objects():
    """Beam itself keeps only the latest one alive."""

    def use_another(item):
        Shared().acquire(merge._Shelf)
        gc.collect()
        return item

    with beam.Pipeline("FnApiRunner") as pipeline:
        parts = pipeline | beam.Create([("a", Sums(Tally(counts={"read": 2})))] * 2) | beam.Map(use_another)
        totals = parts | MergePerKey() | beam.Map(lambda total: total.result().tally.counts)
        assert_that(totals, equal_to([{"read": 4}]))
