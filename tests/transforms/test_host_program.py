"""In a program of the user's, a job shares its policies within itself, and changes nothing for other pipelines."""

import gc
import pickle
import weakref

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.shared import Shared

from ope_beam import Config, EvaluatePolicies, stages
from ope_beam.transforms.coders import BatchCoder
from ope_beam.transforms.shared import SharedStages
from tests.samples import changed, ragged_log

CONFIG = Config(policies={"new": "uniform:2"}, partitions=2)


def test_only_the_packages_own_types_get_its_coder():
    registry = beam.coders.registry
    assert type(registry.get_coder(pa.Table)) is type(registry.get_coder(object))
    ours = [kind for kind, coder in registry.get_custom_type_coder_tuples() if coder is BatchCoder]
    assert ours
    assert all(kind.__module__.startswith("ope_beam.") for kind in ours)


def test_a_job_loads_its_policies_once(monkeypatch):
    loads, load = [], stages.load_policies
    monkeypatch.setattr(stages, "load_policies", lambda config, tables: loads.append(config) or load(config, tables))
    with beam.Pipeline("FnApiRunner") as pipeline:
        pipeline | beam.Create([changed(ragged_log(), action=0)]) | EvaluatePolicies(CONFIG)
    assert len(loads) == 1


def test_copies_in_one_process_are_one_object_for_each_job():
    first, second = SharedStages(CONFIG), SharedStages(CONFIG)
    pickled_first, pickled_second = pickle.dumps(first), pickle.dumps(second)
    assert pickle.loads(pickled_first) is first
    assert pickle.loads(pickled_second) is second


def test_a_worker_without_the_original_makes_one_object_of_all_copies():
    original = SharedStages(CONFIG)
    pickled, reference = pickle.dumps(original), weakref.ref(original)
    del original
    Shared().acquire(set)  # Beam keeps only the latest shared object alive
    gc.collect()
    assert reference() is None
    assert pickle.loads(pickled) is pickle.loads(pickled)
