"""The guard against bundles too large for Flink."""

import pytest

import ope_beam
from ope_beam.checking.steps import Steps
from ope_beam.transforms.bundle_limit import LimitBundle
from tests.samples import ragged_log


def test_a_bundle_that_would_hang_flink_fails_instead():
    steps = Steps(ragged_log(), None)
    limit = LimitBundle(steps.table.nbytes)
    for _ in range(2):
        limit.start_bundle()
        assert list(limit.process(steps)) == [steps]
    with pytest.raises(ope_beam.InputError, match="max_bundle_size"):
        list(limit.process(steps))
